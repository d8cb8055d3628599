// What started and listed workers share in getting to know their answering process.
import { nowMs } from '../system/clock.js';
import { messageOf } from '../system/log.js';
import { Answerer, type Change } from './answerer.js';
import { type Finding, findAnswerer } from './find-answerer.js';
import type { PoolContext } from './pool.js';
import { isShortage, reportFailure } from './shortage.js';
import type { PoolWorker } from './worker-registry.js';

export type Identified = Exclude<Finding, { kind: 'one' }> | { readonly kind: 'one'; readonly answerer: Answerer };

export const CHANGES: Record<Change, string> = {
  exited: 'the process that answered for it has exited',
  rival: 'a second process has begun to answer at its address',
};

export function lostSessions({ load }: PoolWorker): string {
  const open = load.lostByExit(nowMs());
  return open > 0 ? `; its ${open} open session${open > 1 ? 's are' : ' is'} lost` : '';
}

export class Identification {
  readonly #context: PoolContext;
  /** By worker name, the listeners of the last process that answered. */
  readonly #listeners = new Map<string, readonly string[]>();
  #warned = false;

  constructor(context: PoolContext) {
    this.#context = context;
  }

  /** Never throws. The caller must close the answerer that it is given. */
  async find(
    { name, address }: Pick<PoolWorker, 'name' | 'address'>,
    timeoutMs: number,
    leader?: number,
  ): Promise<Identified> {
    try {
      const finding = await findAnswerer(address, timeoutMs, leader, this.#listeners.get(name) ?? []);
      if (finding.kind === 'one') this.#listeners.set(name, finding.answerer.listeners);
      if (finding.kind === 'hidden') this.#warn(name, finding.why);
      return finding.kind === 'one' ? { kind: 'one', answerer: new Answerer(finding.answerer) } : finding;
    } catch (error) {
      if (isShortage(error)) {
        reportFailure(this.#context.onTrouble, `look for the process of ${name}`, error);
        return { kind: 'none', lacking: true };
      }
      this.#warn(name, messageOf(error));
      return { kind: 'hidden', why: messageOf(error) };
    }
  }

  #warn(name: string, why: string): void {
    if (this.#warned) return;
    this.#warned = true;
    this.#context.log.warn(
      { worker: name },
      `cannot tell which process answers for it, as ${why}. Make sure that each address leads to one process, and ` +
        'that no master replaces it: neither would be noticed',
    );
  }
}
