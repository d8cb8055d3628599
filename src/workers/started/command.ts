// Fills in `workers.command` and its environment for one worker.
import { resolve } from 'node:path';
import type { StartedSettings } from '../../config/pool-settings.js';
import { BRIDGE_PROGRAM, type BridgeOrder, inheritedVariables, ORDER_VARIABLE } from '../../stdio/launch.js';
import { workerDir } from '../../system/paths.js';
import type { PoolContext } from '../context.js';
import type { WorkerRecord } from '../records.js';
import { ID_VARIABLE } from './processes.js';

type Identity = Pick<WorkerRecord, 'id' | 'name' | 'address' | 'slot' | 'hashSeed' | 'use'>;

export interface Command {
  readonly program: string;
  readonly args: string[];
  readonly cwd: string;
  /** What is laid over the gateway's own environment. */
  readonly env: NodeJS.ProcessEnv;
}

/** Under `preload`, a command that asks for a port gets this one, which is never opened. */
const UNUSED_PORT = 9;

export function commandFor(settings: StartedSettings, worker: Identity, runtimeDir: string): Command {
  const { id, name, address, slot = 0, hashSeed } = worker;
  const dir = workerDir(runtimeDir, id);
  const values: Record<string, string | number> = {
    dir,
    slot,
    ...('path' in address ? { socket: address.path, port: UNUSED_PORT } : { port: address.port }),
  };
  const fill = (text: string) =>
    text.replace(/\{(dir|slot|socket|port)\}/g, (whole, key) => String(values[key] ?? whole));
  const [first = '', ...args] = settings.command.map(fill);
  const isElsewhere = settings.cwd !== settings.appDir;
  const program = isElsewhere && first.includes('/') ? resolve(settings.appDir, first) : first;
  const cwd = isElsewhere ? dir : settings.cwd;
  const ownEnv = Object.fromEntries(Object.entries(settings.env).map(([key, value]) => [key, fill(value)]));
  if (settings.stdio) {
    const server = { program, args, env: { ...inheritedVariables(), TMPDIR: dir, ...ownEnv } };
    const order: BridgeOrder = {
      ...settings.stdio,
      socket: fill('{socket}'),
      stopTimeoutMs: settings.stopTimeoutMs,
      isShared: worker.use === 'shared',
      server,
    };
    // Node would read the extra certificates at each start, and the bridge needs none.
    const env = { [ORDER_VARIABLE]: JSON.stringify(order), [ID_VARIABLE]: id, NODE_EXTRA_CA_CERTS: undefined };
    return { program: process.execPath, args: [BRIDGE_PROGRAM], cwd, env };
  }
  return {
    program,
    args,
    cwd,
    env: {
      PYTHONUNBUFFERED: '1',
      // Over a Unix socket uvicorn believes X-Forwarded-* only with this. Only the gateway can reach that socket.
      ...('path' in address && { FORWARDED_ALLOW_IPS: '*', UVICORN_FORWARDED_ALLOW_IPS: undefined }),
      // uvicorn would start this many processes behind one address.
      WEB_CONCURRENCY: undefined,
      SESSION_GATEWAY_WORKER_NAME: name,
      ...((settings.perSession || settings.preload) && { TMPDIR: dir }),
      ...(isElsewhere && { UVICORN_APP_DIR: settings.appDir }),
      ...ownEnv,
      ...(hashSeed && { PYTHONHASHSEED: hashSeed }),
      [ID_VARIABLE]: id,
    },
  };
}

/** The user's seed, or else the gateway's. Undefined if the user has asked for a random one in each process. */
export function hashSeedOf({ env }: StartedSettings, slot: number, context: PoolContext): string | undefined {
  const seed =
    (env.PYTHONHASHSEED?.replaceAll('{slot}', String(slot)) ?? process.env.PYTHONHASHSEED) || context.hashSeed();
  return /^\d+$/.test(seed) ? seed : undefined;
}
