import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { probedCookieName } from '../rules/read-reply.js';
import { readIfPresent, replaceFile } from '../system/files.js';
import { type Log, messageOf } from '../system/log.js';

const FILE = 'cookie-name';

export function storedCookieName(runtimeDir: string): string | undefined {
  return readIfPresent(join(runtimeDir, FILE)) || undefined;
}

/** The session cookie's name: configured, or learned from the workers and kept for as long as they live. */
export class CookieName {
  value: string | undefined;
  readonly #configured: boolean;
  readonly #path: string;
  readonly #log: Log;
  readonly #onLearned: () => void;

  constructor(configured: string | undefined, runtimeDir: string, log: Log, onLearned: () => void) {
    this.value = configured;
    this.#configured = configured !== undefined;
    this.#path = join(runtimeDir, FILE);
    this.#log = log;
    this.#onLearned = onLearned;
  }

  /** New workers may be another app, so the name carries over only with adopted ones. */
  restore(adoptedWorkers: boolean): void {
    if (adoptedWorkers) this.value ??= storedCookieName(dirname(this.#path));
    else fs.rmSync(this.#path, { force: true });
  }

  learn(name: string): void {
    if (this.value !== undefined) return;
    this.value = name;
    this.#log.info({ cookie: name }, "learned the session cookie's name");
    try {
      replaceFile(this.#path, name);
    } catch (error) {
      this.#log.error({}, `cannot store the cookie's name: ${messageOf(error)}`);
    }
    this.#onLearned();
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
