// The control socket: one JSON line asks, and JSON lines answer with progress and then a result or an error.
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { createInterface } from 'node:readline';
import { codeOf, messageOf } from '../system/log.js';
import { controlSocket } from '../system/paths.js';

export type Command =
  | { command: 'status' }
  | { command: 'stop'; keepWorkers: boolean; timeoutMs?: number }
  | { command: 'release'; hash: string; fence: boolean }
  | { command: 'drain' | 'restart'; workers: string[]; deadlineMs?: number }
  | { command: 'scale'; count: number; deadlineMs?: number }
  | { command: 'leave'; deadlineMs?: number }
  | { command: 'survey'; topic: string }
  | { command: 'reload' };

export type Progress = (message: string) => void;
export type Handler = (command: Command, progress: Progress) => Promise<unknown>;

export class NotRunning extends Error {}

export interface ControlServer {
  close(): void;
}

/** Call it under the directory's lock, as it replaces whatever socket is there. */
export async function serveControl(runtimeDir: string, handle: Handler): Promise<ControlServer> {
  const path = controlSocket(runtimeDir);
  const server = net.createServer((socket) => {
    const send = (message: object) => socket.writable && socket.write(`${JSON.stringify(message)}\n`);
    socket.on('error', () => {}).unref();
    createInterface({ input: socket })
      .on('error', () => {})
      .once('line', async (line) => {
        try {
          send({ result: (await handle(JSON.parse(line), (progress) => send({ progress }))) ?? null });
        } catch (error) {
          send({ error: messageOf(error) });
        }
        socket.end();
      });
  });
  fs.rmSync(path, { force: true });
  await once(server.listen({ path, exclusive: true }), 'listening');
  server.on('error', () => {});
  fs.chmodSync(path, 0o600);
  return { close: () => void server.close() };
}

export async function ask<Result>(
  runtimeDir: string,
  command: Command,
  progress: Progress = () => {},
): Promise<Result> {
  const socket = net.connect(controlSocket(runtimeDir));
  try {
    await once(socket, 'connect');
  } catch (error) {
    const absent = ['ENOENT', 'ECONNREFUSED'].includes(codeOf(error) ?? '');
    if (absent) throw new NotRunning(`no gateway is running on ${runtimeDir}. Is -c right?`);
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
  } finally {
    socket.destroy();
  }
  throw new Error('the gateway exited before it had answered');
}
