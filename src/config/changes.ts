// Compares two configurations, to tell what a reload can apply.
import { isDeepStrictEqual } from 'node:util';
import type { Config } from './config.js';

const NEED_A_RESTART: Record<string, (config: Config) => unknown> = {
  listen: ({ listen }) => listen,
  runtime_dir: ({ runtimeDir }) => runtimeDir,
  fronts: ({ fronts }) => fronts,
  engine: ({ engine }) => engine,
  tls: ({ tls }) => tls !== undefined,
  'admin.listen': ({ admin }) => admin?.listen,
  // The fleet's certificate and key are left out, since a reload can renew them.
  fleet: ({ fleet }) => fleet && { ...fleet, tls: fleet.tls && { ca: fleet.tls.ca } },
  'workers.command': ({ workers }) => workers.kind === 'started',
  'workers.per_session': ({ workers }) => workers.kind === 'started' && workers.perSession !== undefined,
  'workers.preload': ({ workers }) => workers.kind === 'started' && workers.preload,
  'workers.stdio': ({ workers }) => workers.kind === 'started' && workers.stdio !== undefined,
  'workers.socket_dir': ({ workers }) => workers.kind === 'attached' && workers.socketDir,
  'workers.keep_alive': ({ limits }) => limits.workerIdleMs,
  // With any of the next three changed, requests of open sessions would name no session, and go to any worker.
  'sessions.preset': ({ preset }) => preset,
  'sessions.cookie': ({ cookieName }) => cookieName,
  'sessions.gateway_cookie_name': ({ ruleOptions }) => ruleOptions.gatewayCookie,
  // A journal counts only if it is unbroken, which a gateway settles once, at its start.
  'sessions.recover': ({ policy }) => policy.recovery?.rebuilds,
  'limits.headers': ({ limits }) => limits.headerBytes,
  'limits.connections': ({ limits }) => limits.connections,
  'limits.header_timeout': ({ limits }) => limits.headerTimeoutMs,
  'limits.client_idle_timeout': ({ limits }) => limits.clientIdleMs,
};

export function keysThatNeedARestart(before: Config, after: Config): string[] {
  return Object.entries(NEED_A_RESTART).flatMap(([key, read]) =>
    isDeepStrictEqual(read(before), read(after)) ? [] : key,
  );
}

/** Whether a worker started now would differ from those that run. */
export function changesWorkers(before: Config, after: Config): boolean {
  const launch = ({ workers }: Config) =>
    workers.kind === 'started' && [workers.command, workers.env, workers.cwd, workers.stdio];
  return !isDeepStrictEqual(launch(before), launch(after));
}
