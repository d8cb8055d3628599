import { ensureSubdirectory } from '../system/files.js';
import { workersDir } from '../system/paths.js';
import type { Child } from './child.js';
import type { PoolContext } from './pool.js';
import { RecordWriter } from './records.js';
import { reportFailure } from './shortage.js';

/** Keeps started workers' files in place: their records, sockets and output. A failure is reported, and never thrown. */
export class Upkeep {
  readonly records: RecordWriter;
  readonly #context: PoolContext;
  readonly #onUnreachable: (child: Child) => void;

  constructor(context: PoolContext, onUnreachable: (child: Child) => void) {
    this.records = new RecordWriter(context.runtimeDir, context.onTrouble);
    this.#context = context;
    this.#onUnreachable = onUnreachable;
  }

  save(child: Child): void {
    // An earlier release's record is evidence by its age, until the answering process is known.
    if (child.launch.exit === undefined && child.inheritedAtMs === undefined) this.records.save(child.record());
  }

  restore(child: Child): void {
    const { runtimeDir, registry, onTrouble } = this.#context;
    if (!registry.has(child)) return;
    this.save(child);
    try {
      ensureSubdirectory(workersDir(runtimeDir));
      const isServing = child.state !== 'starting' && child.state !== 'stopping';
      if (isServing && child.pin?.keep() === false) this.#onUnreachable(child);
      else child.launch.openOutput();
    } catch (error) {
      reportFailure(onTrouble, `keep the files of ${child.name}`, error);
    }
  }
}
