// Keeps the import from which new workers are forked, and those earlier ones that still have forks to report on.
import type { StartedSettings } from '../../config/pool-settings.js';
import type { DriverContext } from '../context.js';
import { BootCancelled } from './boot-errors.js';
import { Importer } from './importer.js';
import type { Output } from './output.js';

export class Preloader {
  #current: Importer | undefined;
  #all: Importer[] = [];

  constructor(private readonly context: DriverContext<StartedSettings>) {}

  get outputs(): Output[] {
    return this.#all.flatMap(({ isGone, output }) => (isGone ? [] : output));
  }

  get pid(): number | undefined {
    return this.#current?.pid;
  }

  /** Imports the app unless a process has it already. */
  async ready(): Promise<Importer> {
    if (!this.#current || this.#current.isGone) this.#current = this.#start();
    const importer = this.#current;
    await importer.imported;
    return importer;
  }

  /**
   * Imports the app anew, and has `tryOut` boot a worker from that. Only then do other workers come from it, so that a
   * failure changes nothing.
   */
  async renew<Result>(tryOut: (importer: Importer) => Promise<Result>): Promise<Result> {
    const importer = this.#start();
    try {
      await importer.imported;
      const result = await tryOut(importer);
      this.#current?.retire();
      this.#current = importer;
      return result;
    } catch (error) {
      importer.retire();
      throw error;
    }
  }

  async stop(keep: boolean): Promise<void> {
    await Promise.all(this.#all.map((importer) => importer.stop(keep)));
  }

  #start(): Importer {
    if (this.context.isStopped()) throw new BootCancelled('the gateway is stopping');
    const importer = new Importer(this.context.settings(), this.context);
    this.#all = [...this.#all.filter(({ isGone }) => !isGone), importer];
    return importer;
  }
}
