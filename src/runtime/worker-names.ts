// `worker-names.json`: the names of the latest workers by their IDs, since a loss is often seen after its worker has gone.
import { join } from 'node:path';
import { readIfPresent } from '../system/files.js';
import { KeptFile } from '../system/kept-file.js';

const REMEMBERED_NAMES = 2048;

export class WorkerNames {
  readonly #file: KeptFile;
  #names = new Map<string, string>();

  constructor(runtimeDir: string) {
    this.#file = new KeptFile(join(runtimeDir, 'worker-names.json'));
  }

  load(): this {
    try {
      this.#names = new Map(JSON.parse(readIfPresent(this.#file.path) ?? '{}').names);
    } catch {
      // Without a name, a worker is shown by its ID.
    }
    return this;
  }

  get(id: string): string | undefined {
    return this.#names.get(id);
  }

  add(id: string, name: string): void {
    if (this.#names.get(id) === name) return;
    this.#names.set(id, name);
    if (this.#names.size > REMEMBERED_NAMES) this.#names.delete(this.#names.keys().next().value ?? '');
    this.#file.set(JSON.stringify({ version: 1, names: [...this.#names] }));
  }
}
