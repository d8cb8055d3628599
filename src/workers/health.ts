import type { HealthSettings } from '../sessions/pool-settings.js';
import type { Log } from '../system/log.js';
import type { ReportTrouble } from '../system/troubles.js';
import type { PoolContext } from './pool.js';
import { probe } from './probe.js';
import type { Member, Roster } from './roster.js';
import { reportFailure } from './shortage.js';

/** Health is not life: failing probes only keeps new sessions away from a worker. */
export class HealthWatch {
  readonly #roster: Roster;
  readonly #settings: () => HealthSettings;
  readonly #log: Log;
  readonly #onTrouble: ReportTrouble;
  readonly #onRefused: (member: Member) => void;
  readonly #lastProbeMs = new WeakMap<Member, number>();
  readonly #probing = new WeakSet<Member>();

  constructor(
    { roster, log, onTrouble }: PoolContext,
    settings: () => HealthSettings,
    onRefused: (member: Member) => void = () => {},
  ) {
    this.#roster = roster;
    this.#settings = settings;
    this.#log = log;
    this.#onTrouble = onTrouble;
    this.#onRefused = onRefused;
  }

  tick(nowMs: number): void {
    for (const member of this.#roster.all()) {
      if (member.state === 'starting' || member.state === 'stopping' || this.#probing.has(member)) continue;
      if (nowMs - (this.#lastProbeMs.get(member) ?? member.stateSinceMs) < this.#settings().probeIntervalMs) continue;
      this.#lastProbeMs.set(member, nowMs);
      void this.#check(member);
    }
  }

  async #check(member: Member): Promise<void> {
    const { healthPath, probeIntervalMs, probeFailures } = this.#settings();
    this.#probing.add(member);
    const { problem, refused, shortage } = await probe(member.address, healthPath, probeIntervalMs);
    this.#probing.delete(member);
    if (shortage) {
      reportFailure(this.#onTrouble, `probe ${member.name}`, shortage);
      // Due again at once, so that the trouble is reported for as long as it lasts.
      this.#lastProbeMs.set(member, 0);
      return;
    }
    member.failures = problem === undefined ? 0 : member.failures + 1;
    if (refused) this.#onRefused(member);
    if (!this.#roster.has(member)) return;
    if (member.state === 'unhealthy' && problem === undefined) {
      this.#roster.setState(member, 'ready');
      this.#log.info({ worker: member.name }, 'healthy again');
    } else if (member.state === 'ready' && member.failures >= probeFailures) {
      this.#roster.setState(member, 'unhealthy');
      this.#log.warn({ worker: member.name }, `unhealthy (${problem}): it keeps its sessions, and gets no new ones`);
    }
  }
}
