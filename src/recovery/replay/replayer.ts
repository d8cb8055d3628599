// Runs the replays that the session registry asks for, each within its time.
import { once } from 'node:events';
import net from 'node:net';
import { join } from 'node:path';
import { MessageSocket } from '../../proxy/message-socket.js';
import type { Rules } from '../../rules/rules.js';
import { randomId } from '../../sessions/ids.js';
import type { Worker } from '../../sessions/worker.js';
import { codeOf, messageOf } from '../../system/log.js';
import { sleep } from '../../system/wait.js';
import type { Replayer, ReplayPlan, ReplayResult } from '../context.js';
import type { JournalStore } from '../journal/files.js';
import { BrokenJournal, summarize } from '../journal/summary.js';
import { Replay } from './replay.js';
import type { Connect } from './replayed-call.js';

/** How long a rebuilt WebSocket waits for its front. */
const RELAY_WAIT_MS = 60_000;
/** A dying worker breaks its connections a moment before its exit can be seen. */
const AFTER_FAILURE_MS = 100;

export interface ReplaySettings {
  readonly rules: Rules;
  readonly cookieName: string | undefined;
  readonly timeoutMs: number;
}

export class JournalReplayer implements Replayer {
  readonly #closers = new Set<() => void>();
  #isStopped = false;

  constructor(
    private readonly journals: JournalStore,
    private readonly runtimeDir: string,
    private readonly settings: () => ReplaySettings,
    private readonly connect?: Connect,
  ) {}

  replay(plan: ReplayPlan, to: Worker, done: (result: ReplayResult) => void): void {
    if (this.#isStopped) return;
    void this.#replay(plan, to).then((result) => this.#isStopped || done(result));
  }

  stop(): void {
    this.#isStopped = true;
    for (const close of this.#closers) close();
  }

  async #replay({ hash, calls, awaited }: ReplayPlan, to: Worker): Promise<ReplayResult> {
    const { rules, cookieName, timeoutMs } = this.settings();
    const replay = new Replay(rules, cookieName, to, this.connect);
    const { ids } = replay;
    const close = () => replay.close();
    let isOverdue = false;
    const timer = setTimeout(() => {
      isOverdue = true;
      close();
    }, timeoutMs);
    this.#closers.add(close);
    try {
      const summary = summarize(this.journals.lines(hash));
      if (summary.calls !== calls) throw new BrokenJournal('it has been cut short');
      for await (const { call, route, differences } of replay.run(this.journals.lines(hash), summary, awaited)) {
        const message = `the reply to call ${call}, ${route}, differs in ${differences[0]?.field}`;
        return { ids, failure: { cause: 'replay_diverged', message } };
      }
      const messages = replay.takeMessages();
      return { ids, relay: messages && (await this.#relay(messages, rules.bodyBytes)) };
    } catch (error) {
      if (isOverdue) return { ids, failure: { cause: 'rebuild_failed', message: 'it passed sessions.replay.timeout' } };
      const isJournal =
        error instanceof BrokenJournal || (error as { path?: string }).path === this.journals.pathOf(hash);
      if (isJournal && codeOf(error) !== 'EMFILE')
        return {
          ids,
          failure: { cause: 'rebuild_failed', message: `its journal cannot be used: ${messageOf(error)}` },
        };
      await sleep(AFTER_FAILURE_MS);
      return {
        ids,
        failure: { cause: undefined, message: `no whole reply came (${codeOf(error) ?? messageOf(error)})` },
      };
    } finally {
      clearTimeout(timer);
      this.#closers.delete(close);
      close();
    }
  }

  /**
   * A session that is a WebSocket lives in the connection that replayed it, which is this process's. So its front
   * reaches it through a socket that takes one connection, and passes the messages on.
   */
  async #relay(worker: MessageSocket, maxBytes: number): Promise<ReplayResult['relay']> {
    const path = join(this.runtimeDir, `${randomId().slice(0, 7)}.sock`);
    const pass = async (from: MessageSocket, to: MessageSocket) => {
      for (let message = await from.next(); message; message = await from.next()) await to.send(message);
      to.close(from.farewell);
    };
    const server = net.createServer((socket) => {
      const front = new MessageSocket(socket, 'server', maxBytes);
      stopListening();
      worker.onSignOfLife = (isPing) => isPing && front.ping();
      void Promise.all([pass(front, worker), pass(worker, front)]).then(() => this.#closers.delete(discard));
    });
    const stopListening = () => {
      clearTimeout(timer);
      server.close();
    };
    const discard = () => {
      stopListening();
      worker.socket.destroy();
      this.#closers.delete(discard);
    };
    const timer = setTimeout(discard, RELAY_WAIT_MS);
    this.#closers.add(discard);
    await once(server.listen({ path, exclusive: true }), 'listening');
    return { address: { path }, discard };
  }
}
