import { hostname } from 'node:os';
import type { Progress } from '../admin/control.js';
import type { FleetStatus } from '../admin/status.js';
import type { FleetSettings } from '../config/fleet-settings.js';
import { dialer } from '../fleet/dial.js';
import { Fleet } from '../fleet/fleet.js';
import { MemoryFile } from '../fleet/memory.js';
import { FleetPort, type PortOwner } from '../fleet/port.js';
import type { HostLoad, HostRecord } from '../fleet/store.js';
import { ValkeyStore } from '../fleet/valkey-store.js';
import type { Parcels } from '../routing/hand-over.js';
import type { Sessions } from '../routing/sessions.js';
import { listenError } from '../runtime/preflight.js';
import { formatAddress } from '../sessions/worker.js';
import { nowMs } from '../system/clock.js';
import type { Log } from '../system/log.js';
import { until } from '../system/wait.js';

const TICK_MS = 25;
const CHECK_MS = 250;
const LAST_WRITES_MS = 1000;

export interface FleetOwner extends PortOwner {
  readonly runtimeDir: string;
  readonly sessions: Sessions;
  readonly parcels: Parcels | undefined;
  readonly log: Log;
  report(topic: string): Promise<unknown>;
  afterFronts(done: () => void): void;
  onReadiness(): void;
}

/** This gateway as a host of a fleet: the real store, port and clock behind `Fleet`. */
export class FleetHost {
  readonly fleet: Fleet;
  readonly port: FleetPort;
  /** Whether a load balancer should send requests here. */
  isReady = false;
  readonly #store: ValkeyStore;
  readonly #file: MemoryFile;
  #checkedAtMs = 0;
  #hadStoreAtMs = nowMs();
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly settings: FleetSettings,
    private readonly owner: FleetOwner,
  ) {
    const { log } = owner;
    const file = new MemoryFile(owner.runtimeDir, settings.name, settings.advertise, owner.onTrouble);
    const memory = file.load();
    this.#file = file;
    this.#store = new ValkeyStore(settings, memory.id, log);
    const context = {
      name: hostname(),
      address: settings.advertise,
      leaseMs: settings.leaseMs,
      sessions: owner.sessions,
      parcels: owner.parcels,
      store: this.#store,
      dial: dialer(settings, memory.id, log),
      log,
      now: nowMs,
      remember: file.save.bind(file),
      report: owner.report,
      afterFronts: owner.afterFronts,
    };
    this.fleet = new Fleet(context, memory);
    this.port = new FleetPort(settings, this.fleet, owner);
  }

  /** Call it before the workers are ready, so that adopted sessions keep their lease. */
  async start(): Promise<void> {
    await this.port.listen().catch((error) => {
      throw listenError('fleet.listen', this.settings.listen, error);
    });
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  /** Throws if the settings cannot be right. A store that is merely down stops no gateway. */
  async joined(): Promise<void> {
    const { membership, links, placer } = this.fleet;
    const living = () => [...links.values()].filter(({ peer }) => !peer.ended);
    const isLinked = () => membership.isSettled && living().every((link) => link.isOpen || link.failure);
    await until(() => isLinked() || this.#store.denial !== undefined || placer.isStopping, membership.patienceMs);
    if (this.#store.denial) throw new Error(`the fleet's store refuses this host: ${this.#store.denial}`);
    const denial = living().find(({ failure }) => failure?.kind === 'denied')?.failure;
    if (denial && !living().some(({ isOpen }) => isOpen)) throw new Error(denial.message);
  }

  status(): FleetStatus {
    const { membership, links } = this.fleet;
    const row = ({ id, name, address }: HostRecord, { workers, sessions, draining }: HostLoad, problem?: string) => ({
      id,
      name,
      address: formatAddress(address),
      state: (problem ?? (draining ? 'draining' : 'ready')) as FleetStatus['hosts'][number]['state'],
      workers: problem === 'gone' ? 0 : workers,
      sessions: problem === 'gone' ? 0 : sessions,
    });
    const own = membership.record;
    const peers = [...links.values()].map(({ peer, load, isLively }) =>
      row(peer.record, load, peer.ended ? 'gone' : isLively ? undefined : 'unreachable'),
    );
    const hosts = [row(own, own.load, membership.isSure ? undefined : 'unreachable'), ...peers];
    return {
      name: this.settings.name,
      host: own.id,
      store: membership.isSettled ? 'ready' : membership.hasStore ? 'publishing' : 'unreachable',
      hosts: hosts.sort((a, b) => a.address.localeCompare(b.address, 'en', { numeric: true })),
    };
  }

  /** What every host whose lease holds says on a topic. One that does not answer is named through `progress`. */
  async survey(topic: string, progress: Progress): Promise<{ host: string; report: unknown }[]> {
    const peers = [...this.fleet.links.values()]
      .filter(({ peer }) => !peer.ended)
      .map(async (link) => {
        const host = formatAddress(link.peer.record.address);
        const report = await new Promise((resolve) => link.ask({ report: topic }, resolve));
        if (!report) progress(`warning: the host at ${host} does not answer, and is left out`);
        return report ? [{ host, report }] : [];
      });
    const own = { host: formatAddress(this.settings.advertise), report: await this.owner.report(topic) };
    return [own, ...(await Promise.all(peers)).flat()];
  }

  /** Cuts what other hosts still have in progress here. */
  close(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.fleet.close();
    this.port.close();
  }

  /** Call it after the registry's last change. With `holdMs` the sessions outlive this gateway, and peers wait that long. */
  async stop(holdMs: number | undefined): Promise<void> {
    const { membership, directory } = this.fleet;
    const isSynced = () => {
      directory.sync();
      return directory.isIdle || !membership.hasStore;
    };
    await until(isSynced, LAST_WRITES_MS, 5);
    let told = false;
    const done = () => {
      told = true;
    };
    membership.leaseMs = Math.max(membership.leaseMs, holdMs ?? 0);
    if (holdMs === undefined) membership.leave(done);
    else membership.renew(done);
    await until(() => told, LAST_WRITES_MS, 5);
    this.#store.close();
    this.#file.mend();
  }

  #tick(): void {
    if (!this.#timer) return;
    const { membership, placer } = this.fleet;
    if (this.fleet.tick()) setImmediate(() => this.#tick());
    if (nowMs() - this.#checkedAtMs >= CHECK_MS) this.#checkForTrouble();
    if (this.isReady === (membership.isSure && !placer.isDraining)) return;
    this.isReady = !this.isReady;
    this.owner.onReadiness();
  }

  #checkForTrouble(): void {
    const { membership } = this.fleet;
    this.#checkedAtMs = nowMs();
    this.#file.mend();
    if (membership.hasStore) this.#hadStoreAtMs = nowMs();
    // A store that is still loading its data, for one, gives no error.
    const isSilent = nowMs() - this.#hadStoreAtMs > membership.patienceMs;
    const cause = this.#store.trouble ?? (isSilent ? "the fleet's store (fleet.store) is not ready" : undefined);
    if (cause) this.owner.onTrouble('store', cause);
  }
}
