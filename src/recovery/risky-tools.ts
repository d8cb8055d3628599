import { KeptFile } from '../system/kept-file.js';

const MAX_TOOLS = 10_000;

/**
 * The MCP tools whose second call could do harm, as the latest listing of each says, in whichever session. The file keeps
 * them for the next gateway, since a client lists tools only once.
 */
export class RiskyTools {
  readonly #names: Set<string>;
  readonly #file: KeptFile | undefined;

  constructor(path?: string) {
    this.#file = path === undefined ? undefined : new KeptFile(path);
    this.#names = new Set(this.#file?.read()?.split('\n').filter(Boolean));
  }

  get names(): string[] {
    return [...this.#names].map((line) => JSON.parse(line));
  }

  includesAny(tools: Iterable<string> = []): boolean {
    return this.#names.size > 0 && [...tools].some((name) => this.#names.has(JSON.stringify(name)));
  }

  learn(tools: [name: string, isRisky: boolean][]): void {
    let hasChanged = false;
    for (const [name, isRisky] of tools) {
      const line = JSON.stringify(name);
      if (isRisky === this.#names.has(line) || (isRisky && this.#names.size >= MAX_TOOLS)) continue;
      this.#names[isRisky ? 'add' : 'delete'](line);
      hasChanged = true;
    }
    if (hasChanged) this.#file?.set([...this.#names].map((line) => `${line}\n`).join(''));
  }

  restore(): void {
    this.#file?.restore();
  }
}
