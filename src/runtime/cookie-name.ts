import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { probedCookieName } from '../rules/read-reply.js';
import { readIfPresent } from '../system/files.js';
import { KeptFile } from '../system/kept-file.js';
import type { Log } from '../system/log.js';

const FILE = 'cookie-name';

export function storedCookieName(runtimeDir: string): string | undefined {
  return readIfPresent(join(runtimeDir, FILE)) || undefined;
}

/** The session cookie's name: configured, or learned from the workers and kept for as long as they live. */
export class CookieName {
  value: string | undefined;
  readonly #configured: boolean;
  readonly #file: KeptFile;

  constructor(
    configured: string | undefined,
    runtimeDir: string,
    private readonly log: Log,
    private readonly onLearned: () => void,
  ) {
    this.value = configured;
    this.#configured = configured !== undefined;
    this.#file = new KeptFile(join(runtimeDir, FILE));
  }

  /** New workers may be another app, so the name carries over only with adopted ones. */
  takeOver(adoptedWorkers: boolean): void {
    if (!adoptedWorkers) fs.rmSync(this.#file.path, { force: true });
    const stored = storedCookieName(dirname(this.#file.path));
    if (stored === undefined) return;
    this.value ??= stored;
    this.#file.set(stored);
  }

  restore(): void {
    this.#file.restore();
  }

  learn(name: string): void {
    if (this.value !== undefined) return;
    this.value = name;
    this.log.info({ cookie: name }, "learned the session cookie's name");
    this.#file.set(name);
    this.onLearned();
  }

  checkProbe(setCookie: string | undefined): void {
    const name = probedCookieName(setCookie);
    if (name === undefined) return;
    this.learn(name);
    if (name === this.value) return;
    const other = this.#configured
      ? `sessions.cookie is ${this.value}. Correct or remove it`
      : `another worker set ${this.value}. All must use one name`;
    throw new Error(`sets the session cookie ${name}, but ${other}`);
  }
}
