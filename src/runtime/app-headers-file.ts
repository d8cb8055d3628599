import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { JsonText } from '../rules/json.js';
import { readIfPresent } from '../system/files.js';
import { KeptFile } from '../system/kept-file.js';

const MAX_ENTRIES = 128;
/** An app that allows any origin would otherwise let its clients cause a write with each request. */
const WRITE_EVERY_MS = 100;
const stored = z.object({ version: z.literal(1), headers: z.record(z.string(), z.array(z.string())) });

/** The primary's copy of what fronts have learned of the app's headers (front/app-headers.ts), in app-headers.json. */
export class AppHeadersFile {
  all: Record<string, string[]> = {};
  readonly #entries = new LRUCache<string, string[]>({ max: MAX_ENTRIES });
  readonly #file: KeptFile;
  #pause: NodeJS.Timeout | undefined;
  #hasChanged = false;

  constructor(
    runtimeDir: string,
    private readonly onChange: () => void,
  ) {
    this.#file = new KeptFile(join(runtimeDir, 'app-headers.json'));
  }

  /** A file that cannot be understood is ignored, since all of it can be learned again. */
  load(): void {
    const file = stored.safeParse(JsonText.tryParse(readIfPresent(this.#file.path) ?? '', true)?.value).data;
    for (const [key, values] of Object.entries(file?.headers ?? {}).reverse()) this.#entries.set(key, values);
    if (file) this.#publish();
  }

  learn(key: string, values: string[]): void {
    this.#entries.set(key, values);
    this.#hasChanged = true;
    if (!this.#pause) this.#publish();
  }

  restore(): void {
    this.#file.restore();
  }

  stop(): void {
    clearTimeout(this.#pause);
  }

  #publish(): void {
    this.#hasChanged = false;
    this.all = Object.fromEntries(this.#entries.entries());
    this.#file.set(JSON.stringify({ version: 1, headers: this.all }));
    this.onChange();
    this.#pause = setTimeout(() => {
      this.#pause = undefined;
      if (this.#hasChanged) this.#publish();
    }, WRITE_EVERY_MS).unref();
  }
}
