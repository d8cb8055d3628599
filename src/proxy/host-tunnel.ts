// A connection to a worker on another host, through that host's gateway. Once open, it carries plain bytes.
import net from 'node:net';
import tls from 'node:tls';
import type { HostTunnel } from './exchange.js';

/** On the far gateway's 502: why it could not reach the worker. */
export const TUNNEL_ERROR = 'x-ng-connect-error';
const MAX_ANSWER_BYTES = 4096;
const OPEN_TIMEOUT_MS = 3000;
const AGAIN_MS = 100;

export const SOCKET_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 30_000 };

/** A fleet has one CA at a time, so only the latest context is kept. */
let latest: { ca: string | undefined; context: tls.SecureContext } | undefined;

function contextFor(ca: string | undefined): tls.SecureContext {
  if (!latest || latest.ca !== ca) latest = { ca, context: tls.createSecureContext({ ca }) };
  return latest.context;
}

/** Sends a handshake, and calls back once with the head of its answer. Nothing may follow that head unasked. */
export function handshake(
  { host, port }: { host: string; port: number },
  tunnel: HostTunnel,
  done: (answer: string | Error) => void,
  onread?: net.OnReadOpts,
): net.Socket {
  let answer: string | undefined = '';
  const finish = (result: string | Error) => {
    if (answer === undefined) return;
    answer = undefined;
    clearTimeout(timer);
    socket.off('data', read).off('close', closed);
    done(result);
  };
  const read = (bytes: Buffer) => {
    const text = answer + bytes.toString('latin1');
    answer = text;
    if (text.includes('\r\n\r\n') || text.length > MAX_ANSWER_BYTES) finish(text);
  };
  const closed = () => finish(new Error('it closed the connection. Do both hosts agree on fleet.tls?'));
  const callback = (length: number, bytes: Uint8Array) => {
    if (answer === undefined) return onread?.callback(length, bytes) ?? true;
    read(Buffer.from(bytes.subarray(0, length)));
    return true;
  };
  const options = { host, port, ...SOCKET_OPTIONS, onread: onread && { buffer: onread.buffer, callback } };
  const servername = net.isIP(host) ? undefined : host;
  const socket = tunnel.tls
    ? tls.connect({ ...options, servername, secureContext: contextFor(tunnel.tls.ca) }).setNoDelay()
    : net.connect(options);
  const timer = setTimeout(() => socket.destroy(new Error('it did not answer')), OPEN_TIMEOUT_MS);
  if (!onread) socket.on('data', read);
  socket.on('error', finish).on('close', closed).write(tunnel.handshake, 'latin1');
  return socket;
}

export function answerField(answer: string, name: string): string | undefined {
  return new RegExp(`\r\n${name}: (\\S+)`, 'i').exec(answer)?.[1];
}

/** Fails only if the far gateway cannot reach the worker. A host that is cut off is tried until this is cancelled. */
export function openHostTunnel(
  address: { host: string; port: number },
  tunnel: HostTunnel,
  done: (result: net.Socket | Error) => void,
  onread?: net.OnReadOpts,
): () => void {
  let socket: net.Socket | undefined;
  let timer: NodeJS.Timeout | undefined;
  const answered = (answer: string | Error) => {
    const tried = socket;
    socket = undefined;
    if (!tried) return;
    if (typeof answer === 'string' && answer.startsWith('HTTP/1.1 101')) return done(tried);
    tried.destroy();
    const code = typeof answer === 'string' ? answerField(answer, TUNNEL_ERROR) : undefined;
    if (code) done(Object.assign(new Error(code), { code }));
    else timer = setTimeout(attempt, AGAIN_MS);
  };
  const attempt = () => {
    socket = handshake(address, tunnel, answered, onread);
  };
  attempt();
  return () => {
    clearTimeout(timer);
    socket?.destroy();
    socket = undefined;
  };
}
