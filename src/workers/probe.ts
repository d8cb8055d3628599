import http from 'node:http';
import type { HealthSettings } from '../sessions/pool-settings.js';
import type { Address } from '../sessions/worker.js';
import { codeOf, type Log } from '../system/log.js';
import type { Member, Roster } from './roster.js';

export interface ProbeResult {
  /** Undefined if the worker is well. */
  readonly problem: string | undefined;
  /** Nothing listens at the address. */
  readonly refused: boolean;
  readonly setCookie?: string;
}

export function isRefusal(error: unknown): boolean {
  return ['ECONNREFUSED', 'ENOENT', 'ENOTSOCK'].includes(codeOf(error) ?? '');
}

export function requestOptions(address: Address): http.RequestOptions {
  return { ...('path' in address ? { socketPath: address.path } : address), agent: false };
}

export function probe(address: Address, healthPath: string | undefined, timeoutMs: number): Promise<ProbeResult> {
  return new Promise((resolve) => {
    const headers = { 'user-agent': 'session-gateway probe' };
    const request = http.get({ ...requestOptions(address), path: healthPath ?? '/', headers }, (reply) => {
      const status = reply.statusCode ?? 0;
      const problem = healthPath !== undefined && status >= 400 ? `GET ${healthPath} gave ${status}` : undefined;
      resolve({ problem, refused: false, setCookie: reply.headers['set-cookie']?.join('\n') });
      reply.on('error', () => {}).resume();
    });
    const timer = setTimeout(() => request.destroy(new Error(`no reply in ${timeoutMs / 1000}s`)), timeoutMs).unref();
    request.on('socket', (socket) => socket.unref());
    request.on('error', (error) => resolve({ problem: codeOf(error) ?? error.message, refused: isRefusal(error) }));
    request.on('close', () => {
      clearTimeout(timer);
      resolve({ problem: 'the connection closed', refused: false });
    });
  });
}

/** Health is not life: failing probes only keeps new sessions away from a worker. */
export class HealthWatch {
  readonly #roster: Roster;
  readonly #settings: () => HealthSettings;
  readonly #log: Log;
  readonly #onRefused: (member: Member) => void;
  readonly #lastProbeMs = new WeakMap<Member, number>();
  readonly #probing = new WeakSet<Member>();

  constructor(
    roster: Roster,
    settings: () => HealthSettings,
    log: Log,
    onRefused: (member: Member) => void = () => {},
  ) {
    this.#roster = roster;
    this.#settings = settings;
    this.#log = log;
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
    const { problem, refused } = await probe(member.address, healthPath, probeIntervalMs);
    this.#probing.delete(member);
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
