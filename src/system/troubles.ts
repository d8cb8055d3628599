// The gateway's own troubles, as opposed to a worker's or a session's.
//
// Whoever meets a trouble reports it, and goes on reporting it at least once a second for as long as it lasts. A
// trouble that nobody has reported for a few seconds is over. So several parts of the gateway, in several processes,
// can report the same kind without having to agree on when it ends.
import type { Log } from './log.js';

export const TROUBLE_KINDS = ['descriptors', 'disk', 'runtime_dir', 'store', 'release', 'memory', 'processes'] as const;
export type TroubleKind = (typeof TROUBLE_KINDS)[number];
export type ReportTrouble = (kind: TroubleKind, cause: string) => void;

export interface Trouble {
  kind: TroubleKind;
  cause: string;
  since: string;
}

const OVER_AFTER_MS = 3000;

export class Troubles {
  readonly #present = new Map<TroubleKind, { trouble: Trouble; timer: NodeJS.Timeout }>();

  constructor(private readonly log: Log) {}

  readonly report: ReportTrouble = (kind, cause) => {
    const known = this.#present.get(kind);
    if (known) {
      known.trouble.cause = cause;
      known.timer.refresh();
      return;
    }
    this.log.error({ trouble: kind }, cause);
    const timer = setTimeout(() => {
      this.#present.delete(kind);
      this.log.info({ trouble: kind }, `the trouble with the ${kind} is over`);
    }, OVER_AFTER_MS).unref();
    this.#present.set(kind, { trouble: { kind, cause, since: new Date().toISOString() }, timer });
  };

  list(): Trouble[] {
    return [...this.#present.values()].map(({ trouble }) => ({ ...trouble }));
  }
}
