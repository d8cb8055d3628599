// Recovery as the session registry sees it (owners/recovery.ts). Its parts:
//
//   recording/         in a front: turns requests and replies into the plain data that a journal keeps
//   followed-call.ts   writes one call into its session's journal, and deals with that call's interruption
//   journals.ts        which session has a journal, and the bounds on them
//   journal/           the format of a journal, and its files
//   rebuilds.ts        chooses the worker on which a session is rebuilt, and gives the session to it
//   moves.ts           asks for the rebuilds that empty a draining worker
//   replay/            sends a journal's calls to a worker, and compares the replies
import type { Entry } from '../owners/entry.js';
import type { CallFollower, Recovery, SentRequest } from '../owners/recovery.js';
import type { Intent } from '../sessions/intent.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { RecoveryContext } from './context.js';
import { FollowedCall } from './followed-call.js';
import { Journals } from './journals.js';
import { Moves } from './moves.js';
import { Rebuilds } from './rebuilds.js';
import type { RebuildTally } from './tally.js';

export interface RecoveryCounts {
  readonly tally: RebuildTally;
  readonly rebuilding: number;
  readonly journalBytes: number;
  readonly unrecoverable: number;
}

export class JournalRecovery implements Recovery {
  readonly #journals: Journals;
  readonly #rebuilds: Rebuilds;
  readonly #moves: Moves;

  constructor(private readonly parts: RecoveryContext) {
    this.#journals = new Journals(parts);
    this.#rebuilds = new Rebuilds(parts, this.#journals);
    this.#moves = new Moves(parts, this.#journals, this.#rebuilds);
  }

  get counts(): RecoveryCounts {
    const { bytes, givenUp } = this.#journals;
    return { tally: this.parts.tally, rebuilding: this.#rebuilds.count, journalBytes: bytes, unrecoverable: givenUp };
  }

  adopt(interrupted: Entry[]): Entry[] {
    const journals = this.#journals;
    journals.adopt();
    return interrupted.filter((entry) => !journals.areReplayed || !journals.of(entry, true));
  }

  follow(request: SentRequest, isNewSession: boolean): CallFollower {
    return new FollowedCall(this.parts, this.#journals, request, isNewSession);
  }

  onRefused(entry: Entry, { recording, role }: Intent): void {
    const changesNothing = recording === 'skip' || (typeof recording === 'object' && recording.request.isSafe);
    if (!changesNothing && role !== 'seed' && role !== 'close')
      this.#journals.giveUp(entry, 'one of its calls was refused');
  }

  onClosing(entry: Entry): void {
    this.#journals.markOver(entry);
  }

  lossBy(entry: Entry, { recording }: Intent): LossCause | undefined {
    const journal = this.#journals.of(entry);
    if (!journal?.isAwaiting || recording === 'skip') return undefined;
    const resent = typeof recording === 'object' ? journal.resentBy(recording.request) : undefined;
    if (resent?.awaits === 'nobody') return 'call_resent';
    return !resent && journal.open.some(({ awaits }) => awaits === 'client') ? 'call_not_resent' : undefined;
  }

  needsRebuild(entry: Entry): boolean {
    return this.#rebuilds.isNeeded(entry);
  }

  rebuild(entry: Entry, isDemanded: boolean): void {
    this.#rebuilds.request(entry, isDemanded);
  }

  takeSeats(): void {
    this.#rebuilds.advance();
  }

  tick(): boolean {
    this.#rebuilds.advance();
    return this.#moves.tick();
  }
}
