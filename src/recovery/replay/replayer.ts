// Runs the replays that rebuilds ask for, each within its time.
import type { Rules } from '../../rules/rules.js';
import type { Worker } from '../../sessions/worker.js';
import { codeOf, messageOf } from '../../system/log.js';
import { sleep } from '../../system/wait.js';
import type { Replayer, ReplayPlan, ReplayResult } from '../context.js';
import { BrokenJournal } from '../journal/entries.js';
import type { JournalStore } from '../journal/files.js';
import { Summary } from '../journal/summary.js';
import type { RiskyTools } from '../risky-tools.js';
import { OutOfPatience } from './patience.js';
import { offerRebuiltSocket } from './rebuilt-sockets.js';
import { Replay } from './replay.js';
import type { Connect } from './replayed-call.js';

/** A dying worker breaks its connections a moment before its exit can be seen. */
const AFTER_FAILURE_MS = 100;

export interface ReplaySettings {
  readonly rules: Rules;
  readonly cookieName: string | undefined;
  readonly timeoutMs: number;
  readonly riskyTools: RiskyTools;
  /** Where fronts in other processes can reach a rebuilt WebSocket. Undefined if there are none. */
  readonly socketDirectory?: string;
}

export class JournalReplayer implements Replayer {
  readonly #closers = new Set<() => void>();
  #isStopped = false;

  constructor(
    private readonly journals: JournalStore,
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
    const { rules, cookieName, timeoutMs, riskyTools, socketDirectory } = this.settings();
    const replay = new Replay(rules, cookieName, to, this.connect);
    const failed = (failure: ReplayResult['failure']) => ({ ids: replay.ids, hasCopy: replay.hasSent, failure });
    const close = () => replay.close();
    let isOverdue = false;
    const timer = setTimeout(() => {
      isOverdue = true;
      close();
    }, timeoutMs);
    this.#closers.add(close);
    try {
      const summary = new Summary(this.journals.read(hash), true);
      if (summary.calls !== calls) throw new BrokenJournal('it has been cut short');
      // The listing may have come after the call.
      if (riskyTools.includesAny(summary.tools))
        throw new BrokenJournal('it has a call of a tool that must not run twice');
      for await (const { call, route, differences } of replay.run(this.journals.read(hash), summary, awaited)) {
        const field = differences[0]?.field ?? '';
        const message = `the reply to call ${call}, ${route}, differs in ${field}`;
        return failed({ cause: 'replay_diverged', message, divergence: { route, field } });
      }
      const messages = replay.takeMessages();
      let relay: ReplayResult['relay'];
      relay =
        messages &&
        (await offerRebuiltSocket(messages, socketDirectory, () => relay && this.#closers.delete(relay.discard)));
      if (relay) this.#closers.add(relay.discard);
      return {
        ids: replay.ids,
        hasCopy: replay.hasSent,
        eventIds: replay.eventIds.latest(),
        stale: replay.stale,
        relay,
      };
    } catch (error) {
      const cause = 'rebuild_failed';
      if (isOverdue) return failed({ cause, message: 'it passed sessions.replay.timeout' });
      if (error instanceof OutOfPatience) return failed({ cause, message: error.message });
      const isJournal =
        error instanceof BrokenJournal || (error as { path?: string }).path === this.journals.pathOf(hash);
      if (isJournal && codeOf(error) !== 'EMFILE')
        return failed({ cause, message: `its journal cannot be used: ${messageOf(error)}` });
      await sleep(AFTER_FAILURE_MS);
      return failed({ cause: undefined, message: `no whole reply came (${codeOf(error) ?? messageOf(error)})` });
    } finally {
      clearTimeout(timer);
      this.#closers.delete(close);
      close();
    }
  }
}
