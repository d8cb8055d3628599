import http from 'node:http';
import net from 'node:net';
import type { Address } from '../sessions/worker.js';
import { codeOf } from '../system/log.js';
import { sleep } from '../system/wait.js';
import { isShortage } from './shortage.js';

const CONNECT_TIMEOUT_MS = 500;
const BLOCKED_MS = 1000;

export interface ProbeResult {
  /** Undefined if the worker is well. */
  readonly problem: string | undefined;
  /** Nothing listens at the address. */
  readonly refused: boolean;
  readonly setCookie?: string;
  /** The gateway's own lack, for which no probe was made. */
  readonly shortage?: Error;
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
    request.on('error', (error) => {
      const shortage = isShortage(error) ? error : undefined;
      resolve({ problem: codeOf(error) ?? error.message, refused: isRefusal(error), shortage });
    });
    request.on('close', () => {
      clearTimeout(timer);
      resolve({ problem: 'the connection closed', refused: false });
    });
  });
}

/** Whether a connection fails for a reason that lies with the worker. */
export function isUnreachable(address: Address): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = net.connect({ ...address, timeout: CONNECT_TIMEOUT_MS });
    const end = (unreachable: boolean) => {
      socket.destroy();
      resolve(unreachable);
    };
    socket.on('connect', () => end(false)).on('timeout', () => end(true));
    socket.on('error', (error) => end(!isShortage(error)));
  });
}

/** Whether the worker serves one connection at a time, as gunicorn's sync worker does. It may also just be slow. */
export async function isBlockedByIdleConnection(address: Address, healthPath: string | undefined): Promise<boolean> {
  const idle = net.connect({ ...address, timeout: CONNECT_TIMEOUT_MS }).unref();
  await new Promise((resolve) => idle.on('connect', resolve).on('timeout', resolve).on('error', resolve));
  const probing = probe(address, healthPath, 2 * BLOCKED_MS);
  const waited = await Promise.race([probing.then(() => false), sleep(BLOCKED_MS, true, { ref: false })]);
  idle.destroy();
  const releasedAtMs = performance.now();
  return waited && (await probing).problem === undefined && performance.now() - releasedAtMs < BLOCKED_MS / 2;
}
