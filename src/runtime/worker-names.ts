// `worker-names.json`: the names of the latest workers by their IDs, since a loss is often seen after its worker has gone.
// Of those that went while they held sessions, it also says why they went.
import { join } from 'node:path';
import { KeptFile } from '../system/kept-file.js';

const REMEMBERED_NAMES = 4096;
const PROMPTLY_SAVED = 64;
const SAVE_WITHIN_MS = 1000;

export class WorkerNames {
  readonly #file: KeptFile;
  #timer: NodeJS.Timeout | undefined;
  #names = new Map<string, string>();
  #exitReasons = new Map<string, string>();

  constructor(runtimeDir: string) {
    this.#file = new KeptFile(join(runtimeDir, 'worker-names.json'));
  }

  load(): this {
    try {
      const { names, exit_reasons } = JSON.parse(this.#file.read() ?? '{}');
      this.#names = new Map(names);
      this.#exitReasons = new Map(exit_reasons);
    } catch {
      // Without a name, a worker is shown by its ID.
    }
    return this;
  }

  get(id: string): string | undefined {
    return this.#names.get(id);
  }

  exitReasonOf(id: string): string | undefined {
    return this.#exitReasons.get(id);
  }

  add(id: string, name: string): void {
    this.#remember(this.#names, id, name);
  }

  addExit(id: string, reason: string): void {
    this.#remember(this.#exitReasons, id, reason);
  }

  #remember(map: Map<string, string>, id: string, value: string): void {
    if (map.get(id) === value) return;
    map.set(id, value);
    if (map.size > REMEMBERED_NAMES) map.delete(map.keys().next().value ?? '');
    // With many names the file is large, and workers that come and go quickly share a write.
    if (this.#names.size <= PROMPTLY_SAVED) this.#save();
    else this.#timer ??= setTimeout(() => this.#save(), SAVE_WITHIN_MS).unref();
  }

  /** Writes now what waits to be written. */
  flush(): void {
    if (this.#timer) this.#save();
  }

  restore(): void {
    this.#file.restore();
  }

  #save(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#file.set(JSON.stringify({ version: 1, names: [...this.#names], exit_reasons: [...this.#exitReasons] }));
  }
}
