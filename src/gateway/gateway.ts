import { sep } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type ControlServer, serveControl } from '../admin/control.js';
import { History } from '../admin/history.js';
import type { AdminServer } from '../admin/server.js';
import type { Status } from '../admin/status.js';
import { Warnings } from '../advice/warnings.js';
import { changesWorkers, keysThatNeedARestart } from '../config/changes.js';
import type { Config } from '../config/config.js';
import type { FrontState, Primary, Report } from '../front/front.js';
import { RequestMetrics } from '../front/request-metrics.js';
import { FrontCluster } from '../front-processes/cluster.js';
import type { Fronts } from '../front-processes/fronts.js';
import { clientCapOf, LocalFront } from '../front-processes/local-front.js';
import { AttachedRouter } from '../owners/attached-router.js';
import { DiskStore } from '../owners/store.js';
import { descriptorLimit } from '../proxy/client-cap.js';
import { compileRules } from '../rules/rules.js';
import { AppHeadersFile } from '../runtime/app-headers-file.js';
import { CookieName } from '../runtime/cookie-name.js';
import type { DirectoryLock } from '../runtime/directory-lock.js';
import { HashSeed } from '../runtime/hash-seed.js';
import { OrphanWatchdog } from '../runtime/orphan-watchdog.js';
import { checkAddress, listenError, takeDirectory } from '../runtime/preflight.js';
import { RulesGuard } from '../runtime/rules-guard.js';
import { Upkeep } from '../runtime/upkeep.js';
import { type Address, formatAddress, type ListenAddress } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import { createLogger, type LogSink } from '../system/logger.js';
import { Troubles } from '../system/troubles.js';
import { SocketRelay } from '../system/unix-sockets.js';
import { until } from '../system/wait.js';
import type { PoolContext } from '../workers/context.js';
import { createPool } from '../workers/create-pool.js';
import { Operations } from '../workers/operations.js';
import type { Pool } from '../workers/pool.js';
import { WorkerRegistry } from '../workers/worker-registry.js';
import { runCommand } from './commands.js';
import type { FleetHost } from './fleet-host.js';
import { leave } from './leaving.js';
import { ManagedSessions } from './managed-sessions.js';
import type { GatewayParts, StopOptions } from './parts.js';
import { adminSource, countRoutedSessions, freshStatus, reportToPeer } from './report.js';

/** How long the next gateway has to take the sessions over. Undefined if they end with this one. */
function sessionsOutliveGatewayMs(workers: Config['workers'], keepWorkers: boolean): number | undefined {
  if (!keepWorkers) return undefined;
  return workers.kind === 'started' ? workers.orphanTimeoutMs : 0;
}

const KEEPING_SESSIONS =
  'With "stop --keep-workers" and then "run", the sessions are adopted, if their requests still name them.';
const MOVING_RUNTIME_DIR =
  'No session survives a change of runtime_dir, and a gateway in the new one knows none of their IDs. Let them end, ' +
  'run "stop" with the old directory as --runtime-dir, and then "run".';

/** The primary: wires the parts together, and knows the order in which they start and stop. */
export class Gateway implements GatewayParts {
  address: ListenAddress;
  readonly log;
  readonly workerRegistry = new WorkerRegistry();
  readonly history: History;
  readonly troubles: Troubles;
  readonly warnings: Warnings;
  readonly metrics = new RequestMetrics();
  readonly pool: Pool;
  readonly operations: Operations;
  /** Resolves when it has stopped, with the error if that is why. */
  readonly stopped: Promise<Error | undefined>;
  managed: ManagedSessions | undefined;
  attached: AttachedRouter | undefined;
  host: FleetHost | undefined;
  fronts: Fronts | undefined;
  adminAddress: Address | undefined;
  readonly #cookieName: CookieName;
  readonly #hashSeed: HashSeed;
  readonly #appHeaders: AppHeadersFile;
  readonly #watchdog: OrphanWatchdog;
  readonly #rules: RulesGuard;
  readonly startedAt = new Date().toISOString();
  #lock: DirectoryLock | undefined;
  #upkeep: Upkeep | undefined;
  #relay: SocketRelay | undefined;
  #control: ControlServer | undefined;
  #admin: AdminServer | undefined;
  #reloading: Promise<unknown> = Promise.resolve();
  #adopted = false;
  #listening = false;
  #starting: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;
  #hurry = false;
  #onStopped: (error?: Error) => void = () => {};

  constructor(
    public config: Config,
    private readonly sink: LogSink,
    private readonly loadConfig?: () => Config,
  ) {
    this.address = config.listen;
    this.log = createLogger(config.log.level, sink);
    this.history = new History(this.log, config.runtimeDir);
    this.troubles = new Troubles(this.log);
    this.warnings = new Warnings(this.log, () => this.config);
    this.#appHeaders = new AppHeadersFile(config.runtimeDir, () => this.#tellFronts());
    this.#watchdog = new OrphanWatchdog(config.runtimeDir, this.workerRegistry);
    this.#rules = new RulesGuard(config.runtimeDir, this.log, () => countRoutedSessions(this));
    this.#cookieName = new CookieName(config.cookieName, config.runtimeDir, this.log, () => this.#tellFronts());
    this.#hashSeed = new HashSeed(config.runtimeDir, config.fleet?.secret);
    this.stopped = new Promise((resolve) => {
      this.#onStopped = resolve;
    });
    this.workerRegistry.onChange((event, worker) => {
      if (event === 'removed') this.history.workerLeft(worker);
      else this.history.workerChanged(worker);
      this.#tellFronts();
    });
    const context = this.#poolContext();
    this.pool = createPool(config.workers, context);
    this.workerRegistry.retire = (member) => this.pool.drain(member, Infinity);
    this.operations = new Operations(this.pool, context, () => this.isStopping);
  }

  get #sessions(): ManagedSessions | AttachedRouter | undefined {
    return this.managed ?? this.attached;
  }

  get isStopping(): boolean {
    return this.#stopping !== undefined;
  }

  get hasFile(): boolean {
    return this.loadConfig !== undefined;
  }

  get isReady(): boolean {
    return this.#listening && !this.isStopping && this.#frontState().ready;
  }

  get queued(): number {
    return (this.managed?.registry.queued ?? 0) + (this.host?.fleet.placer.queue.size ?? 0);
  }

  /** Resolves once it listens, or was stopped meanwhile. If it fails, all that it started is stopped first. */
  async start({ force = false, socket }: { force?: boolean; socket?: ListenAddress } = {}): Promise<void> {
    this.address = socket ?? this.address;
    try {
      this.#starting = this.#takeOver(force);
      await this.#starting;
      if (!this.isStopping) await Promise.all([this.pool.start(), this.host?.joined()]);
      if (!this.isStopping && !this.#rules.hasAccepted) await this.#rules.acceptStart(() => this.config, force);
      if (this.isStopping) return;
      this.#starting = this.#listen();
      await this.#starting;
    } catch (error) {
      // A mistake in the new gateway's file must not cost the sessions that it was to take over.
      await this.stop({ keepWorkers: this.#adopted, timeoutMs: 0 }, error as Error);
      throw error;
    }
  }

  stop(options: StopOptions = {}, reason?: Error): Promise<void> {
    this.#stopping ??= this.#shutDown(options).then(
      () => this.#onStopped(reason),
      (error) => this.#onStopped(reason ?? error),
    );
    return this.#stopping;
  }

  /** What a first SIGTERM does. With `fleet.drain_on_signal`, the host hands its sessions over or waits for them first. */
  async terminate(): Promise<void> {
    const { host, log, config } = this;
    const deadlineAfterMs = config.fleet?.drainOnSignalMs;
    if (!host || deadlineAfterMs === undefined || !this.#listening || this.isStopping) return this.stop();
    const moves = config.policy.recovery?.rebuilds === true;
    log.info({}, `leaving the fleet, and ${moves ? 'handing the sessions over' : 'waiting for the sessions'} first`);
    await leave(this, host, { deadlineAfterMs, moves }, (message) => log.info({}, message)).then(
      (left) => log[left.lost > 0 ? 'warn' : 'info']({ ...left }, 'has left the fleet'),
      () => this.stop(),
    );
  }

  /** Stops waiting for requests, and for workers to end by themselves. */
  hurry(): void {
    this.#hurry = true;
    this.pool.kill();
  }

  status(): Promise<Status> {
    return freshStatus(this);
  }

  /** Takes up the file as it is now, or throws and changes nothing. Says what it did. */
  reload(force = false): Promise<string> {
    const reloaded = this.#reloading.then(() => this.#reload(force));
    this.#reloading = reloaded.catch(() => {});
    return reloaded;
  }

  async #reload(force: boolean): Promise<string> {
    if (!this.loadConfig) throw new Error('this gateway was started without a config file');
    if (!this.#sessions || !this.#upkeep || this.isStopping) throw new Error('the gateway is starting or stopping');
    const before = this.config;
    const config = this.loadConfig();
    const keys = keysThatNeedARestart(before, config);
    if (keys.length > 0) {
      throw new Error(
        `changing ${keys.join(', ')} needs a restart of the gateway, so nothing was changed. ` +
          (keys.includes('runtime_dir') ? MOVING_RUNTIME_DIR : KEEPING_SESSIONS),
      );
    }
    if (isDeepStrictEqual(before, config)) return 'The configuration in force is that of the file.';
    const forced = await this.#rules.checkReload(before, config, force);
    if (this.isStopping) throw new Error('the gateway is stopping');
    this.#rules.accept(config, forced);
    if (config.workers.kind === 'started') this.#watchdog.watch(config.workers, this.#upkeep.directoryFd);
    this.config = config;
    if (!isDeepStrictEqual(before.rules, config.rules)) this.warnings.forget();
    this.log.level = config.log.level;
    for (const warning of config.warnings) this.log.warn({}, warning);
    this.pool.configure(config.workers);
    this.#sessions.configure(config);
    if (config.fleet) this.host?.port.setCertificate(config.fleet);
    await this.fronts?.configure(config);
    const rest = changesWorkers(before, config)
      ? '; running workers keep their command and environment until "restart"'
      : '';
    this.log.info({}, `reloaded${rest}`);
    return `Reloaded${rest}.${forced ? ` Note that ${forced}.` : ''}`;
  }

  #poolContext(): PoolContext {
    return {
      registry: this.workerRegistry,
      runtimeDir: this.config.runtimeDir,
      log: this.log,
      onTrouble: this.troubles.report,
      policy: () => this.config.policy,
      hashSeed: () => this.#hashSeed.value,
      queuedSeeds: () => this.queued,
      sessions: {
        countOpen: () => this.managed?.registry.totals().open ?? 0,
        giveWay: (workers) => this.managed?.registry.ownWorkers.giveWay(workers),
        loseAllOf: (workerId, cause) => this.managed?.registry.loseAllOf(workerId, cause),
      },
      onFirstReply: (setCookie) => {
        if (compileRules(this.config.rules, this.config.ruleOptions).readsSignedCookie)
          this.#cookieName.checkProbe(setCookie);
      },
      onRestart: (reason) => this.history.restarts[reason]++,
    };
  }

  /** The path of a Unix socket in the runtime directory. */
  #pathInside(address: Address | undefined): string | undefined {
    return address && 'path' in address && address.path.startsWith(this.config.runtimeDir + sep)
      ? address.path
      : undefined;
  }

  #startUpkeep(lock: DirectoryLock): Upkeep {
    const { runtimeDir } = this.config;
    return new Upkeep(runtimeDir, lock, {
      restorers: {
        'the control socket': () => this.#control?.restore(),
        'the public socket': () => this.#relay?.restore(),
        'the admin socket': () => {
          const path = this.#pathInside(this.adminAddress);
          return path === undefined ? undefined : this.#admin?.restore(path);
        },
        'the orphan watchdog': () => this.#watchdog.restore(),
        "the cookie's name": () => this.#cookieName.restore(),
        "the workers' hash seed": () => this.#hashSeed.restore(),
        "its record of the app's headers": () => this.#appHeaders.restore(),
        'its record of the rules': () => this.#rules.record.restore(),
        'its list of risky tools': () => this.managed?.riskyTools.restore(),
        'its list of leftovers': () => this.managed?.registry.restoreLeftovers(),
        'its history': () => this.history.restore(),
        "the workers' files": () => this.pool.restoreFiles(),
      },
      onTrouble: this.troubles.report,
      onRemoved: () => {
        const error = new Error(
          `the runtime_dir ${runtimeDir} was removed, so the gateway and its workers have stopped`,
        );
        this.log.error({}, `the runtime_dir ${runtimeDir} was removed`);
        void this.stop({}, error);
      },
      onSuperseded: () =>
        void this.stop({ keepWorkers: true, timeoutMs: 0 }, new Error(`another gateway has taken over ${runtimeDir}`)),
    });
  }

  async #takeOver(force: boolean): Promise<void> {
    const { config, pool, workerRegistry, log } = this;
    const { workers, runtimeDir } = config;
    for (const warning of config.warnings) log.warn({}, warning);
    this.#lock = await takeDirectory(runtimeDir, log, () => this.isStopping);
    this.#upkeep = this.#startUpkeep(this.#lock);
    this.history.load();
    if (this.address.fd === undefined) this.address = await checkAddress('listen', config.listen);
    this.adminAddress = config.admin && (await checkAddress('admin.listen', config.admin.listen));
    if (config.fleet) await checkAddress('fleet.listen', config.fleet.listen);
    if (workers.kind === 'started') this.#watchdog.watch(workers, this.#upkeep.directoryFd);
    // If the records cannot be read, there may be workers to keep.
    this.#adopted = true;
    pool.adopt();
    this.#adopted = workerRegistry.ready;
    this.#cookieName.takeOver(workerRegistry.ready);
    this.#appHeaders.load();
    if (workers.kind === 'attached') {
      const store = new DiskStore(workers.socketDir);
      const discover = (id: string) => pool.discover(id);
      this.attached = new AttachedRouter({ policy: config.policy, store, workers: workerRegistry, log, discover });
    } else
      this.managed = new ManagedSessions(
        config,
        workerRegistry,
        log,
        this.troubles.report,
        this.history,
        () => this.#cookieName.value,
      );
    // Other hosts' sessions, and those of attached workers, are known only once the pool and the fleet have started.
    const mayFindMore = config.fleet !== undefined || workers.kind === 'attached';
    await (mayFindMore ? this.#rules.checkStart(config, force) : this.#rules.acceptStart(() => this.config, force));
    if (config.fleet && this.managed) {
      const descriptors = descriptorLimit();
      this.host = new (await import('./fleet-host.js')).FleetHost(config.fleet, {
        runtimeDir,
        sessions: this.managed.registry,
        parcels: this.managed.recovery?.parcels,
        log,
        report: (topic) => reportToPeer(this, topic),
        onTrouble: this.troubles.report,
        clientsThatFit: () => clientCapOf(this.config, descriptors),
        afterFronts: (done) => (this.fronts ? this.fronts.confirm(done) : done()),
        onReadiness: () => this.#tellFronts(),
      });
      await this.host.start();
    }
    void this.#sessions?.start();
    this.#control = await serveControl(runtimeDir, (command, progress) => runCommand(this, command, progress));
    const { adminAddress } = this;
    if (!adminAddress) return;
    // Up before the workers are, so that liveness can be told from readiness during a long start.
    this.#admin = new (await import('../admin/server.js')).AdminServer(adminSource(this));
    await this.#admin.listen(adminAddress).catch((error) => {
      throw listenError('admin.listen', adminAddress, error);
    });
  }

  async #listen(): Promise<void> {
    const { config, log } = this;
    const router = this.host?.fleet ?? this.managed?.registry ?? this.attached;
    if (!router) return;
    const primary: Primary = {
      router,
      log,
      onTrouble: this.troubles.report,
      onReport: (report) => this.#onReport(report),
    };
    await this.attached?.recount();
    this.fronts = config.fronts > 1 ? new FrontCluster(primary, this.sink) : new LocalFront(primary);
    await this.fronts.listen(config, this.address, this.#frontState()).catch((error) => {
      throw listenError('listen', this.address, error);
    });
    const path = this.address.fd === undefined ? this.#pathInside(this.address) : undefined;
    if (path !== undefined) this.#relay = new SocketRelay(path);
    this.#upkeep?.round();
    this.#listening = true;
    const fields = {
      listen: formatAddress(this.address),
      workers: this.workerRegistry.list().length,
      preset: config.preset,
    };
    log.info({ ...fields, admin: this.adminAddress && formatAddress(this.adminAddress) }, 'listening');
  }

  async #shutDown({ keepWorkers = false, timeoutMs }: StopOptions): Promise<void> {
    await this.#starting?.catch(() => {});
    const { log } = this;
    try {
      if (this.#listening) log.info({}, keepWorkers ? 'stopping, and leaving the workers running' : 'stopping');
      // Now that no close can arrive, seeds would wait for room in vain.
      this.#sessions?.configure({ ...this.config, policy: { ...this.config.policy, queueTimeoutMs: 0 } });
      const { host } = this;
      if (host) host.fleet.placer.isStopping = true;
      host?.fleet.giver.stop();
      this.#relay?.close();
      let drained = false;
      void (this.fronts?.drain() ?? Promise.resolve()).then(() => {
        drained = true;
      });
      const patienceMs = timeoutMs ?? (keepWorkers ? Infinity : this.config.stopTimeoutMs);
      await until(() => (drained && !host?.fleet.hasFiniteGuests) || this.#hurry, patienceMs, 5);
      await this.fronts?.close();
      host?.close();
      // Without their records, no gateway could adopt them.
      if (this.#upkeep?.isRemoved) keepWorkers = false;
      if (keepWorkers && this.#listening) this.#upkeep?.restoreNow();
      const stopping = this.pool.stop(keepWorkers);
      if (this.#hurry) this.hurry();
      await stopping;
      if (!keepWorkers) this.#watchdog.dismiss();
      this.#sessions?.stop();
      await host?.stop(sessionsOutliveGatewayMs(this.config.workers, keepWorkers));
    } catch (error) {
      log.error({}, `while stopping: ${messageOf(error)}`);
      throw error;
    } finally {
      this.#upkeep?.stop();
      this.#appHeaders.stop();
      this.history.names.flush();
      this.#admin?.close();
      this.#control?.close();
      this.#lock?.release();
      this.#watchdog.startCountdown();
    }
  }

  #onReport([name, value]: Report): void {
    if (name === 'sample') this.warnings.onSample(value);
    else if (name === 'idle rule') this.warnings.onIdleRule(value);
    else if (name === 'untrusted proxy') this.warnings.onUntrustedProxy(value);
    else if (name === 'app header') this.#appHeaders.learn(...value);
    else if (name === 'cookie name') this.#cookieName.learn(value);
    else this.metrics.merge(value);
  }

  #frontState(): FrontState {
    const isOutOfFleet = this.host?.isReady === false;
    const ready = this.workerRegistry.ready && !isOutOfFleet;
    return { ready, endsKeepAlive: isOutOfFleet, cookieName: this.#cookieName.value, appHeaders: this.#appHeaders.all };
  }

  #tellFronts(): void {
    this.fronts?.tell(this.#frontState());
  }
}
