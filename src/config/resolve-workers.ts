// Checks the `workers` section, whose keys depend on the kind of worker, and applies its defaults.
import fs from 'node:fs';
import { resolve } from 'node:path';
import { type Address, formatAddress } from '../sessions/worker.js';
import type { BridgeSettings } from '../stdio/launch.js';
import { MAX_SOCKET_PATH_BYTES } from '../system/paths.js';
import { findProgram } from '../system/programs.js';
import { throughLinks } from '../system/start-directory.js';
import { splitCommand } from './command.js';
import type { HealthSettings, PoolSettings, StartedSettings } from './pool-settings.js';
import { blamingKey, problemAt } from './problems.js';
import type { ConfigFile } from './schema.js';

type Section = NonNullable<ConfigFile['workers']>;

const ONLY_WITH_COMMAND = [
  'count',
  'env',
  'cwd',
  'port_range',
  'min',
  'max',
  'shrink_after',
  'recycle_after',
  'recycle_moves',
  'max_memory',
  'kill_unhealthy_after',
  'stdio',
  'per_session',
  'warm',
  'preload',
] as const;

/** These size or renew a pool of shared workers. */
const IDLE_WITH_PER_SESSION = [
  'count',
  'min',
  'shrink_after',
  'max_sessions',
  'recycle_after',
  'recycle_moves',
] as const;

const UNKNOWN_PLACEHOLDER = /(?<![$%])\{(?!(socket|port|slot|dir)\})[a-z_]\w*\}/gi;

export function checkSocketPath(key: string, path: string): void {
  const bytes = Buffer.byteLength(path);
  if (bytes <= MAX_SOCKET_PATH_BYTES) return;
  const cause = `gives a socket path that is too long: ${path} has ${bytes} bytes, and the system allows ${MAX_SOCKET_PATH_BYTES}`;
  throw problemAt(key, `${cause}. Choose a shorter directory`);
}

export function resolveAddress(key: string, address: Address, baseDir: string): Address {
  if (!('path' in address)) return address;
  const path = resolve(baseDir, address.path);
  checkSocketPath(key, path);
  return { path };
}

export function resolveWorkers(
  workers: Section,
  baseDir: string,
  servesPages: boolean,
  stdio: BridgeSettings | undefined,
): PoolSettings {
  const kinds = (['command', 'addresses', 'socket_dir'] as const).filter((key) => workers[key] !== undefined);
  if (kinds.length !== 1) {
    const found =
      kinds.length > 0 ? `, but has ${kinds.join(' and ')}` : ', such as "command: uvicorn app:app --uds {socket}"';
    throw problemAt('workers', `needs exactly one of command, addresses and socket_dir${found}`);
  }
  const health: HealthSettings = {
    healthPath: workers.health_path,
    servesPages,
    healthFields: Object.entries(workers.health_headers ?? {}).flat(),
    startTimeoutMs: workers.start_timeout ?? 300_000,
    probeIntervalMs: workers.probe_interval ?? 5000,
    probeFailures: workers.probe_failures ?? 3,
  };
  if (workers.command !== undefined) return { ...resolveStarted(workers, health, baseDir), stdio };
  const misplaced = ONLY_WITH_COMMAND.find((key) => workers[key] !== undefined);
  if (misplaced)
    throw problemAt(`workers.${misplaced}`, `goes with workers.command, not workers.${kinds[0]}. Remove it`);
  if (workers.addresses) {
    const addresses = workers.addresses.map((address) => resolveAddress('workers.addresses', address, baseDir));
    const twice = addresses.map(formatAddress).find((text, index, all) => all.indexOf(text) !== index);
    if (twice) throw problemAt('workers.addresses', `lists ${twice} twice. Each worker needs an address of its own`);
    return { kind: 'listed', addresses, ...health };
  }
  if (workers.max_sessions !== undefined) {
    throw problemAt(
      'workers.max_sessions',
      'cannot be held in attach mode, where the workers acquire sessions. Remove it',
    );
  }
  const socketDir = resolve(baseDir, workers.socket_dir ?? '');
  checkSocketPath('workers.socket_dir', `${socketDir}/${'0'.repeat(32)}.sock`);
  return { kind: 'attached', socketDir, ...health };
}

function resolveStarted(workers: Section, health: HealthSettings, baseDir: string): Omit<StartedSettings, 'stdio'> {
  const given = workers.command ?? [];
  const command = typeof given === 'string' ? blamingKey(['workers', 'command'], () => splitCommand(given)) : given;
  const env = workers.env ?? {};
  const uses = (placeholder: string) => [...command, ...Object.values(env)].some((text) => text.includes(placeholder));
  const fail = (message: string) => problemAt('workers.command', message);
  if (!command[0]) throw fail('is empty');
  if (/^\w+=/.test(command[0])) throw fail(`starts with ${command[0]}, but no shell is run. Move that to workers.env`);
  if (workers.stdio && (uses('{socket}') || uses('{port}')))
    throw fail('has {socket} or {port}, but with workers.stdio the server listens nowhere');
  if (!workers.stdio && uses('{socket}') === uses('{port}')) {
    throw fail(
      'needs either {socket} or {port}, there or in workers.env, so that each worker has an address of its own. For an MCP server that speaks stdio, add --stdio',
    );
  }
  const ownWorkers = / (?:--workers[ =]|-w ?)(\d+)/.exec(command.join(' '))?.[1];
  if (Number(ownWorkers) > 1 && command.some((text) => /(uvi|guni|hyper)corn|granian|fastapi/.test(text))) {
    throw fail(
      `starts ${ownWorkers} workers of its own, between which sessions would be lost. Use workers.count instead`,
    );
  }
  if (Number(env.WEB_CONCURRENCY) > 1) {
    throw problemAt('workers.env.WEB_CONCURRENCY', 'would turn each worker into several. Use workers.count instead');
  }
  const { per_session, preload = false } = workers;
  const late = ['{dir}', '{slot}'].find((placeholder) => command.some((word) => word.includes(placeholder)));
  if (preload && late)
    throw fail(`runs only once with workers.preload, so it cannot hold ${late}. Pass that in workers.env`);
  if (workers.warm !== undefined && !per_session) throw problemAt('workers.warm', 'needs workers.per_session');
  const elastic = per_session ? undefined : elasticRange(workers);
  const { cwd = '.' } = workers;
  const appDir = throughLinks(resolve(baseDir, cwd.includes('{dir}') ? '.' : cwd));
  if (cwd.includes('{dir}') && cwd !== '{dir}')
    throw problemAt('workers.cwd', 'can only be "{dir}" itself, since that directory starts empty');
  return {
    kind: 'started',
    command,
    env,
    cwd: cwd === '{dir}' ? cwd : appDir,
    appDir,
    perSession: per_session ? { max: workers.max ?? 64, warm: workers.warm ?? 2 } : undefined,
    preload,
    hasOwnDir: per_session || preload || uses('{dir}') || cwd === '{dir}',
    listensOn: uses('{port}') && !preload ? 'port' : 'socket',
    portRanges: workers.port_range && [workers.port_range].flat(),
    count: (per_session ? undefined : workers.count) ?? elastic?.min ?? 1,
    elastic,
    recycleAfter: (per_session ? undefined : workers.recycle_after) ?? Infinity,
    maxMemoryBytes: workers.max_memory ?? Infinity,
    usesSlot: uses('{slot}'),
    recycleMoves: workers.recycle_moves ?? false,
    stopTimeoutMs: workers.stop_timeout ?? (per_session ? 2000 : 10_000),
    orphanTimeoutMs: workers.orphan_timeout ?? 60_000,
    killUnhealthyAfterMs: workers.kill_unhealthy_after ?? Infinity,
    ...health,
  };
}

function elasticRange({ min, max, count, max_sessions, shrink_after }: Section): StartedSettings['elastic'] {
  if (max === undefined && min === undefined) return undefined;
  if (max === undefined) throw problemAt('workers.min', 'needs workers.max. For a pool of one size, use workers.count');
  if (max_sessions === undefined)
    throw problemAt(
      'workers.max',
      'needs workers.per_session, or else workers.max_sessions, by which a pool knows when to grow',
    );
  const least = min ?? 1;
  if (least > max) throw problemAt('workers.min', `is above workers.max, ${max}`);
  if (count !== undefined && (count < least || count > max))
    throw problemAt('workers.count', `must be from ${least} to ${max}, as workers.min and workers.max say`);
  return { min: least, max, shrinkAfterMs: shrink_after ?? 300_000 };
}

/** A missing program or directory is no error, since a file is often checked on one machine and run on another. */
export function workerWarnings(workers: PoolSettings, given: Section): string[] {
  return workers.kind === 'started' ? [...perSessionWarnings(given), ...commandWarnings(workers)] : [];
}

function perSessionWarnings(given: Section): string[] {
  if (!given.per_session) return [];
  const idle = IDLE_WITH_PER_SESSION.filter((key) => given[key] !== undefined).map(
    (key) => `workers.${key}: it has no effect with workers.per_session, where workers.max bounds the sessions`,
  );
  const unprobed =
    'workers.kill_unhealthy_after: with workers.per_session, a worker that holds a session is never probed. ' +
    'Set limits.reply_timeout to end a session that hangs';
  return given.kill_unhealthy_after === undefined ? idle : [...idle, unprobed];
}

function commandWarnings(workers: StartedSettings): string[] {
  const texts = [...workers.command, ...Object.values(workers.env)];
  // A script that is given on the command line has braces of its own.
  const unknown = texts.flatMap((text) => (/\s/.test(text) ? [] : (text.match(UNKNOWN_PLACEHOLDER) ?? [])))[0];
  if (unknown)
    return [`workers: ${unknown} is passed on as it is. The placeholders are {socket}, {port}, {slot} and {dir}`];
  if (workers.recycleAfter === 1)
    return [
      'workers.recycle_after: a worker takes further sessions until its replacement is ready, so 1 does not give each ' +
        'session a process of its own. Use workers.per_session for that',
    ];
  if (workers.portRanges && workers.listensOn === 'socket')
    return ['workers.port_range: it has no effect, since the workers listen on {socket}'];
  if (!fs.existsSync(workers.appDir)) return [`workers.cwd: there is no directory ${workers.appDir}`];
  const [program = ''] = workers.command;
  return findProgram(program, workers.appDir, workers.env.PATH ?? process.env.PATH)
    ? []
    : [`workers.command: the program "${program}" was not found${program.includes('/') ? '' : ' on PATH'}`];
}
