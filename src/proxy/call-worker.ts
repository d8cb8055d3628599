// The gateway's own requests to a worker, such as probes and the app's close. Each has a connection of its own.
import http from 'node:http';
import type { Socket } from 'node:net';
import { connect } from './connections.js';
import type { Address, ReplyHead } from './exchange.js';
import { pairs, replyHead } from './streams.js';

/** On a Unix socket an app otherwise sees no client at all, and middleware that reads the client's address fails. */
const FROM_LOOPBACK = ['x-forwarded-for', '127.0.0.1'];

export interface WorkerCall {
  readonly method: string;
  readonly target: string;
  /** Names and values in turn. A later value replaces an earlier one of the same name. */
  readonly fields: string[];
  readonly body?: Buffer;
  /** Covers connecting, sending and the whole reply. */
  readonly timeoutMs: number;
  /** Replaces "no reply in 2s" as the message of the timeout's error, which has no code. */
  readonly timeoutMessage?: string;
  readonly signal?: AbortSignal;
  /** Lets the process exit while the call waits for its reply. */
  readonly unref?: boolean;
  /** Resolves only when the reply's body has ended, rather than at its head. The body is discarded either way. */
  readonly waitForBody?: boolean;
}

/** Rejects with the system's own error, so that its `code` tells a refusal from a reset or a shortage. */
export function callWorker(address: Address, call: WorkerCall): Promise<ReplyHead> {
  const { method, target, timeoutMs, signal } = call;
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    let socket: Socket | undefined;
    const end = (error: unknown) => {
      // Once the promise is resolved, this only cleans up.
      reject(error);
      clearTimeout(timer);
      signal?.removeEventListener('abort', abort);
      cancelConnect();
      socket?.destroy();
    };
    const abort = () => end(signal?.reason);
    const send = (connected: Socket) => {
      socket = call.unref ? connected.unref() : connected;
      // Node builds the Host field from the address, and leaves out the default port.
      const host = 'port' in address ? { host: address.host, port: address.port } : {};
      const options = { ...host, defaultPort: 80, method, path: target, createConnection: () => connected };
      const request = http.request(options, (reply) => {
        const answered = () => resolve(replyHead(reply));
        reply.on('error', end).on('end', answered).resume();
        if (!call.waitForBody) answered();
      });
      request.on('error', end).on('close', () => setImmediate(end, new Error('the connection closed')));
      for (const [name, value] of pairs([...FROM_LOOPBACK, ...call.fields])) request.setHeader(name, value);
      request.end(call.body);
    };
    const cancelConnect = connect(address, (result) => {
      try {
        if (result instanceof Error) end(result);
        else send(result);
      } catch (error) {
        end(error);
      }
    });
    const timeOut = () => end(new Error(call.timeoutMessage ?? `no reply in ${timeoutMs / 1000}s`));
    const timer = setTimeout(timeOut, timeoutMs).unref();
    signal?.addEventListener('abort', abort);
  });
}
