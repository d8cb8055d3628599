// Both ends of the control socket, through which the CLI commands a running gateway. The caller sends one line of
// JSON. The gateway answers with any number of lines of progress, and then a line with the result or an error.
//
// A command such as `drain` may rightly take hours, so it has no deadline. Instead, the caller pings the gateway on a
// second connection while it waits, and gives up if the gateway stops answering.
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { createInterface } from 'node:readline';
import type { RuleSpec } from '../rules/schema.js';
import { codeOf, messageOf } from '../system/log.js';
import { controlSocket } from '../system/paths.js';
import { spendReserve } from '../system/reserve.js';
import { restoreSocket } from '../system/unix-sockets.js';
import { settlesWithin, sleep } from '../system/wait.js';

export type Command =
  | { command: 'status' }
  | { command: 'ping' | 'suggest' }
  | { command: 'try-rules'; rules: RuleSpec }
  | { command: 'stop'; keepWorkers: boolean; timeoutMs?: number }
  | { command: 'release'; hash: string; fence: boolean }
  | { command: 'drain' | 'restart'; workers: string[]; deadlineMs?: number; move?: boolean; surge?: number }
  | { command: 'scale'; count: number; deadlineMs?: number; move?: boolean }
  | { command: 'check-replay'; limit: number }
  | { command: 'leave'; deadlineMs?: number; move?: boolean }
  | { command: 'survey'; topic: string }
  | { command: 'reload'; force?: boolean };

export type Progress = (message: string) => void;
type Handler = (command: Command, progress: Progress) => Promise<unknown>;

const MAX_COMMAND_BYTES = 64 * 1024;
const MAX_UNREAD_PROGRESS_BYTES = 64 * 1024;
const MAX_CONNECTIONS = 256;
/** How long a caller may take to send its command, or may pause in reading the answer. */
const CALLER_TIMEOUT_MS = 10_000;
const PING_EVERY_MS = 2000;
const PING_TIMEOUT_MS = 10_000;
/** A gateway that has run out of descriptors frees a few within a second. */
const STATUS_RETRY_MS = 2500;

export class NotRunning extends Error {}

/** The gateway closed the connection without an answer. */
class ConnectionDropped extends Error {}

export interface ControlServer {
  /** Makes the socket's file again if it has vanished. */
  restore(): Promise<void>;
  close(): void;
}

function serveCaller(socket: net.Socket, handle: Handler): void {
  const send = (message: object) => socket.writable && socket.write(`${JSON.stringify(message)}\n`);
  const finish = (message: object) => {
    send(message);
    socket.setTimeout(CALLER_TIMEOUT_MS, () => socket.destroy()).destroySoon();
  };
  const giveUp = (error: string) => {
    socket.off('data', read).pause();
    finish({ error });
  };
  const deadline = setTimeout(giveUp, CALLER_TIMEOUT_MS, 'no command came in time').unref();
  let text = '';
  const read = async (piece: string) => {
    text += piece;
    const end = text.indexOf('\n');
    if (end < 0) return text.length > MAX_COMMAND_BYTES ? giveUp('the command is too long') : undefined;
    socket.off('data', read);
    clearTimeout(deadline);
    const tell = (progress: string) => socket.writableLength < MAX_UNREAD_PROGRESS_BYTES && send({ progress });
    try {
      finish({ result: (await handle(JSON.parse(text.slice(0, end)), tell)) ?? null });
    } catch (error) {
      finish({ error: messageOf(error) });
    }
  };
  socket
    .setEncoding('utf8')
    .on('data', read)
    .on('error', () => {})
    .on('close', () => clearTimeout(deadline))
    .unref();
}

/** The caller must hold the directory's lock, since this replaces whatever socket is there. */
export async function serveControl(runtimeDir: string, handle: Handler): Promise<ControlServer> {
  const path = controlSocket(runtimeDir);
  const server = net.createServer((socket) => serveCaller(socket, handle)).on('error', () => {});
  server.maxConnections = MAX_CONNECTIONS;
  const restore = async (): Promise<void> => {
    if (fs.existsSync(path)) return;
    try {
      await restoreSocket(server, path);
    } catch (error) {
      if (spendReserve(runtimeDir, error)) return restore();
      throw error;
    }
    fs.chmodSync(path, 0o600);
  };
  fs.rmSync(path, { force: true });
  await restore();
  return { restore, close: () => void server.close() };
}

/** Sends a command to the gateway of a runtime directory, and gives the result. Throws NotRunning if there is none. */
export async function ask<Result>(
  runtimeDir: string,
  command: Command,
  progress: Progress = () => {},
): Promise<Result> {
  // Only a command that changes nothing can be sent again.
  const retryUntilMs = performance.now() + (command.command === 'status' ? STATUS_RETRY_MS : 0);
  for (;;) {
    try {
      return await whileGatewayAnswers(runtimeDir, (signal) =>
        sendCommand<Result>(runtimeDir, command, progress, signal),
      );
    } catch (error) {
      if (!(error instanceof ConnectionDropped) || performance.now() >= retryUntilMs) throw error;
      await sleep(100);
    }
  }
}

/** Runs `wait` while pinging the gateway. If a ping gets no answer, this aborts the signal of `wait`, and throws. */
export async function whileGatewayAnswers<Result>(
  runtimeDir: string,
  wait: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const finished = new AbortController();
  const watch = async (): Promise<never> => {
    for (;;) {
      await sleep(PING_EVERY_MS, undefined, { signal: finished.signal });
      // An error counts as an answer, since an earlier release answers `ping` with an error.
      const ping = sendCommand(runtimeDir, { command: 'ping' }, () => {}, finished.signal).catch(() => {});
      if (await settlesWithin(ping, PING_TIMEOUT_MS)) continue;
      throw new Error(
        `the gateway on ${runtimeDir} does not answer: its process is suspended or stuck. ` +
          'If it comes back, it may still carry out this command.',
      );
    }
  };
  try {
    return await Promise.race([wait(finished.signal), watch()]);
  } finally {
    finished.abort();
  }
}

async function sendCommand<Result>(
  runtimeDir: string,
  command: Command,
  progress: Progress,
  signal: AbortSignal,
): Promise<Result> {
  const socket = net.connect(controlSocket(runtimeDir)).on('error', () => {});
  const hangUp = () => socket.destroy();
  signal.addEventListener('abort', hangUp);
  socket.on('close', () => signal.removeEventListener('abort', hangUp));
  try {
    await once(socket, 'connect');
  } catch (error) {
    const absent = ['ENOENT', 'ECONNREFUSED'].includes(codeOf(error) ?? '');
    if (absent)
      throw new NotRunning(
        `no gateway is running on ${runtimeDir}. Start one with "session-gateway run", or name its file with -c`,
      );
    throw new Error(`cannot reach the gateway on ${runtimeDir}: ${messageOf(error)}`);
  }
  socket.write(`${JSON.stringify(command)}\n`);
  try {
    for await (const line of createInterface({ input: socket })) {
      const message = JSON.parse(line);
      if ('result' in message) return message.result;
      if ('error' in message) throw new Error(message.error);
      progress(message.progress);
    }
  } catch (error) {
    if (!['ECONNRESET', 'EPIPE'].includes(codeOf(error) ?? '')) throw error;
  } finally {
    socket.destroy();
  }
  throw new ConnectionDropped('the gateway exited before it had answered, or is out of file descriptors');
}
