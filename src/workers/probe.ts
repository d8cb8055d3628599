// Every probe of a worker is made here, whatever the worker's kind and state.
import net from 'node:net';
import type { HealthSettings } from '../config/pool-settings.js';
import { callWorker } from '../proxy/call-worker.js';
import type { Address } from '../sessions/worker.js';
import { codeOf, messageOf } from '../system/log.js';
import { settlesWithin } from '../system/wait.js';
import type { PoolContext } from './context.js';
import { isShortage } from './shortage.js';

const CONNECT_TIMEOUT_MS = 500;
const BLOCKED_MS = 1000;
const FIELDS = ['user-agent', 'session-gateway probe'];
const NEEDS_HEADERS = ' (if the app checks the Host or a credential, set workers.health_headers)';
const HINTS: Record<number, string> = {
  400: NEEDS_HEADERS,
  401: NEEDS_HEADERS,
  403: NEEDS_HEADERS,
  421: NEEDS_HEADERS,
};

export interface ProbeResult {
  /** Undefined if the worker is well. */
  readonly problem: string | undefined;
  /** Nothing listens at the address. */
  readonly refused?: boolean;
  readonly setCookie?: string;
  /** Set if the gateway lacked a descriptor, in which case the result says nothing about the worker. */
  readonly shortage?: unknown;
}

export function isRefusal(error: unknown): boolean {
  return ['ECONNREFUSED', 'ENOENT', 'ENOTSOCK'].includes(codeOf(error) ?? '');
}

/** Without a `healthPath`, any reply shows that the worker is well. No web app takes a request for its icon for a visit. */
export async function probe(
  address: Address,
  { healthPath, healthFields, servesPages }: HealthSettings,
  timeoutMs: number,
): Promise<ProbeResult> {
  try {
    const call = {
      method: 'GET',
      target: healthPath ?? (servesPages ? '/favicon.ico' : '/'),
      fields: [...FIELDS, ...healthFields],
      timeoutMs,
      unref: true,
    };
    const { status, fields } = await callWorker(address, call);
    const problem =
      healthPath !== undefined && status >= 400 ? `GET ${healthPath} gave ${status}${HINTS[status] ?? ''}` : undefined;
    const cookies = fields.filter((_, at) => at % 2 === 1 && fields[at - 1]?.toLowerCase() === 'set-cookie');
    return { problem, setCookie: cookies.length > 0 ? cookies.join('\n') : undefined };
  } catch (error) {
    const shortage = isShortage(error) ? error : undefined;
    return { problem: codeOf(error) ?? messageOf(error), refused: isRefusal(error), shortage };
  }
}

/** How a new worker's first good reply contradicts the configuration, if it does. Such a worker must not serve. */
export function findConflict({ setCookie }: ProbeResult, { onFirstReply }: PoolContext): string | undefined {
  try {
    onFirstReply(setCookie);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** Opens a connection that the caller must destroy. `failure` is undefined if the connection was made in time. */
function tryConnect(address: Address): Promise<{ socket: net.Socket; failure?: Error }> {
  return new Promise((resolve) => {
    const socket = net.connect({ ...address, timeout: CONNECT_TIMEOUT_MS }, () => resolve({ socket }));
    socket.on('timeout', () => resolve({ socket, failure: new Error('timed out') }));
    socket.on('error', (failure) => resolve({ socket, failure }));
  });
}

/** Whether a connection fails for a reason that lies with the worker. */
export async function isUnreachable(address: Address): Promise<boolean> {
  const { socket, failure } = await tryConnect(address);
  socket.destroy();
  return failure !== undefined && !isShortage(failure);
}

/**
 * Whether the worker serves one connection at a time, as gunicorn's sync worker does. Such a worker answers a probe
 * only once the idle connection has closed. A worker that is merely slow can look the same.
 */
export async function isBlockedByIdleConnection(address: Address, settings: HealthSettings): Promise<boolean> {
  const idle = (await tryConnect(address)).socket.unref();
  const probing = probe(address, settings, 2 * BLOCKED_MS);
  const wasPrompt = await settlesWithin(probing, BLOCKED_MS);
  idle.destroy();
  const closedAtMs = performance.now();
  return !wasPrompt && (await probing).problem === undefined && performance.now() - closedAtMs < BLOCKED_MS / 2;
}
