// Turns a file that has passed the schema into a Config: merges the preset, applies defaults, and checks the keys
// against each other.
import { resolve } from 'node:path';
import { compileRules, type RuleOptions, readsGatewayCookie } from '../rules/rules.js';
import { type RuleSpec, ruleFields } from '../rules/schema.js';
import { hashId } from '../sessions/ids.js';
import type { RecoveryPolicy, RegistryPolicy } from '../sessions/policy.js';
import { type Address, formatAddress, isLoopback } from '../sessions/worker.js';
import { controlSocket, DEFAULT_RUNTIME_DIR, workerSocket } from '../system/paths.js';
import { readCertificate } from './certificate.js';
import { bareVariableWarnings, type Environment } from './command.js';
import type { Config } from './config.js';
import { DEFAULT_PRESET } from './preset-files.js';
import { presetFiles, withPreset } from './presets.js';
import { problemAt } from './problems.js';
import { fleetWarnings, resolveFleet } from './resolve-fleet.js';
import { checkStdioRules, stdioWarnings, withStdio } from './resolve-stdio.js';
import { checkSocketPath, resolveAddress, resolveWorkers, workerWarnings } from './resolve-workers.js';
import { ruleWarnings } from './rule-warnings.js';
import type { ConfigFile, SessionSettings } from './schema.js';
import { MIB } from './values.js';

const MINUTE_MS = 60_000;
/** Clients give up after a minute, and should hear the reason before that. */
const INITIALIZE_TIMEOUT_MS = 45_000;

export function resolveConfig(written: ConfigFile, baseDir: string, env: Environment): Config {
  const file = withStdio(written, env);
  const { limits = {} } = file;
  const bodyBytes = limits.body ?? Math.min(64 * MIB, limits.body_budget ?? Infinity);
  const preset = file.sessions?.preset ?? DEFAULT_PRESET;
  const presetWorkers = presetFiles(preset, baseDir, env).find((each) => each.workers)?.workers;
  const sessions = withPreset({ ...file.sessions, preset }, baseDir, env);
  const stdio = file.workers?.stdio
    ? {
        messageBytes: bodyBytes,
        initializeTimeoutMs: file.workers.start_timeout ?? INITIALIZE_TIMEOUT_MS,
        isHeadTimed: (limits.reply_timeout ?? Infinity) !== Infinity,
        areCallsResent: sessions.recover === 'replay',
      }
    : undefined;
  if (stdio) checkStdioRules(sessions);
  const workers = resolveWorkers({ ...presetWorkers, ...file.workers }, baseDir, readsGatewayCookie(sessions), stdio);
  const runtimeDir = resolve(baseDir, file.runtime_dir ?? DEFAULT_RUNTIME_DIR);
  const onSockets = workers.kind === 'started' && workers.listensOn === 'socket';
  checkSocketPath('runtime_dir', onSockets ? workerSocket(runtimeDir, '0'.repeat(32)) : controlSocket(runtimeDir));
  const listen = resolveAddress('listen', file.listen ?? { host: '127.0.0.1', port: 8000 }, baseDir);
  if (workers.kind === 'listed' && workers.addresses.map(formatAddress).includes(formatAddress(listen))) {
    throw problemAt('workers.addresses', `lists the gateway's own address, ${formatAddress(listen)}`);
  }
  const ruleKeys = Object.keys(ruleFields) as (keyof RuleSpec)[];
  const rules: RuleSpec = Object.fromEntries(ruleKeys.map((key) => [key, sessions[key]]));
  checkSpellings(rules);
  const recovery = recoveryOf(sessions, workers);
  const ruleOptions: RuleOptions = {
    replay: recovery && { ignore: sessions.replay?.ignore ?? [], maxBytes: recovery.maxBytes },
    idFields: sessions.replay?.ids,
    protocol: sessions.replay?.protocol,
    secret: sessions.secret,
    gatewayCookie: readsGatewayCookie(rules) ? gatewayCookieName(file, sessions, listen, runtimeDir) : undefined,
    loseInterrupted: sessions.interrupted === 'lose',
    maskLost: sessions.lost_verify !== 'error',
    idBytes: limits.id ?? 4096,
    bodyBytes,
    allowedOrigins: file.workers?.allowed_origins,
  };
  const bodyBudgetBytes = limits.body_budget ?? 512 * MIB;
  if (bodyBudgetBytes < ruleOptions.bodyBytes) throw problemAt('limits.body_budget', 'must be at least limits.body');
  if (ruleOptions.gatewayCookie && workers.kind === 'attached') {
    throw problemAt(
      'sessions',
      "cannot use the gateway's cookie in attach mode, where only the workers record sessions",
    );
  }
  const compiled = compileRules(rules, ruleOptions);
  const warnings = [
    ...workerWarnings(workers, file.workers ?? {}),
    ...stdioWarnings(workers, listen),
    ...ruleWarnings(written.sessions, compiled),
    ...bareVariableWarnings(written),
  ];
  const fleet = resolveFleet(file, baseDir);
  if (fleet) warnings.push(...fleetWarnings(fleet));
  return deepFreeze({
    listen,
    runtimeDir,
    fronts: file.fronts ?? 1,
    engine: file.engine ?? 'fast',
    tls: file.tls && readCertificate('tls', file.tls, baseDir),
    trustedProxies: file.trusted_proxies ?? [],
    stopTimeoutMs: file.stop_timeout ?? 10_000,
    workers,
    preset,
    cookieName: sessions.cookie,
    policy: { ...policyOf(file, sessions, compiled.opensOnReturn), recovery },
    rules,
    ruleOptions,
    limits: {
      headerBytes: limits.headers ?? 64 * 1024,
      bodyBudgetBytes,
      connections: limits.connections ?? 16_384,
      headerTimeoutMs: limits.header_timeout ?? MINUTE_MS,
      bodyTimeoutMs: limits.body_timeout ?? MINUTE_MS,
      clientIdleMs: limits.client_idle_timeout ?? 75_000,
      workerIdleMs: file.workers?.keep_alive ?? 500,
      replyTimeoutMs: limits.reply_timeout ?? Infinity,
    },
    log: { level: file.log?.level ?? 'info', access: file.log?.access ?? false },
    admin: adminOf(file, baseDir),
    fleet,
    warnings,
  });
}

function checkSpellings({ refusals, routes = [], spellings = {} }: RuleSpec): void {
  const used = [refusals, ...routes.map((route) => route.refusals)].flatMap((each) => Object.values(each ?? {}));
  const unknown = used.find((spelling) => typeof spelling === 'string' && !Object.hasOwn(spellings, spelling));
  if (unknown)
    throw problemAt(
      'sessions.spellings',
      `has no "${unknown}", which a refusal uses. Add it, or give a status and json`,
    );
}

/**
 * Browsers share cookies between the ports of one host name, so two gateways there need two names. The name must also
 * be the same after every start, and on every host of a fleet, so it is made from the settings alone.
 */
function gatewayCookieName(
  { fleet }: ConfigFile,
  sessions: SessionSettings,
  listen: Address,
  runtimeDir: string,
): string {
  const place = 'path' in listen ? listen.path : listen.port || runtimeDir;
  const identity = fleet ? `fleet ${fleet.name ?? 'default'}` : String(place);
  return sessions.gateway_cookie_name ?? `session-gateway-${hashId(identity).slice(0, 8)}`;
}

function recoveryOf({ recover, replay = {} }: SessionSettings, workers: Config['workers']): RecoveryPolicy | undefined {
  if (workers.kind === 'started' && workers.recycleMoves && recover !== 'replay')
    throw problemAt('workers.recycle_moves', 'needs sessions.recover: replay');
  if (!recover || recover === 'off') return undefined;
  if (workers.kind === 'attached')
    throw problemAt(
      'sessions.recover',
      'cannot go with attach mode (workers.socket_dir), where the workers own the sessions',
    );
  return {
    rebuilds: recover === 'replay',
    maxBytes: replay.max_bytes ?? 16 * MIB,
    budgetBytes: replay.budget ?? 1024 * MIB,
    timeoutMs: replay.timeout ?? 5 * MINUTE_MS,
  };
}

function policyOf(file: ConfigFile, sessions: SessionSettings, opensOnReturn: boolean): RegistryPolicy {
  // A returned cookie only prolongs its session, so a `linger` that was set for such sessions holds for them still.
  const leastIdleMs = opensOnReturn ? (sessions.linger ?? 0) : 0;
  const sessionLimit = file.limits?.sessions ?? 1_000_000;
  return {
    closeRetryWindowMs: sessions.close_retry_window ?? 5 * MINUTE_MS,
    lingerMs: sessions.linger ?? 30 * MINUTE_MS,
    idleTimeoutMs: Math.max(leastIdleMs, sessions.idle_timeout ?? 120 * MINUTE_MS),
    maxLifetimeMs: sessions.max_lifetime ?? Infinity,
    afterEnd: sessions.after_end ?? 'owner',
    repeatedSeed: sessions.repeated_seed ?? 'owner',
    serialize: sessions.serialize ?? false,
    lockTimeoutMs: sessions.lock_timeout ?? 30 * MINUTE_MS,
    queueTimeoutMs: sessions.queue_timeout ?? 5 * MINUTE_MS,
    queueLimit: sessions.queue_limit ?? 512,
    maxSessions: (file.workers?.per_session ? undefined : file.workers?.max_sessions) ?? Infinity,
    sessionLimit,
    pastSessionLimit: file.limits?.past_sessions ?? Math.max(100_000, 2 * sessionLimit),
  };
}

function adminOf({ admin }: ConfigFile, baseDir: string): Config['admin'] {
  if (!admin?.listen) return undefined;
  if (!isLoopback(admin.listen) && admin.token === undefined) {
    throw problemAt('admin.listen', 'is not on loopback, so it needs admin.token');
  }
  const hosts = (admin.hosts ?? []).map((host) => host.toLowerCase());
  return { listen: resolveAddress('admin.listen', admin.listen, baseDir), token: admin.token, hosts };
}

function deepFreeze<Value>(value: Value): Value {
  if (typeof value === 'object' && value !== null)
    for (const item of Object.values(Object.freeze(value))) deepFreeze(item);
  return value;
}
