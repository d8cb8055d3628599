// Recovery as the session registry sees it (owners/recovery.ts). Its parts:
//
//   recording/         in a front: turns requests and replies into the plain data that a journal keeps
//   followed-call.ts   follows one call, and deals with its interruption; call-writer.ts writes it into its journal
//   journals.ts        which session has a journal, and the bounds on them
//   session-journal.ts what memory holds of one journal, such as its open calls
//   journal/           the format of a journal, and its files
//   rebuilds.ts        chooses the worker on which a session is rebuilt, and gives the session to it
//   moves.ts           asks for the rebuilds that empty a draining worker
//   parcels.ts         packs a session for another host, and unpacks it there
//   copies.ts          frees what a move or a failed rebuild has left on a worker
//   given-values.ts    the values in a reply's head that must come out the same if a request brings them back
//   authorization.ts   keeps a session's newest token for the app's close
//   mcp.ts             what is particular to MCP, with risky-tools.ts and reopening-streams.ts
//   replay/            sends a journal's calls to a worker, and compares the replies
import type { Entry } from '../owners/entry.js';
import type { CallFollower, Recovery, SentRequest } from '../owners/recovery.js';
import { fieldValue } from '../proxy/fields.js';
import { hashId } from '../sessions/ids.js';
import type { Intent } from '../sessions/intent.js';
import type { LossCause } from '../sessions/lifecycle.js';
import { listens, type RecordedRequest } from '../sessions/recorded.js';
import type { RecoveryContext } from './context.js';
import { FollowedCall } from './followed-call.js';
import { Journals } from './journals.js';
import { Moves } from './moves.js';
import { SessionParcels } from './parcels.js';
import { Rebuilds } from './rebuilds.js';
import { ReopeningStreams } from './reopening-streams.js';
import type { RebuildTally } from './tally.js';

/** For one session: how many cancelled calls are remembered, in case one of them has yet to be admitted. */
const MAX_CANCELLED = 64;

/** One session may hold many MCP sessions, each of which numbers its calls by itself. */
function callName({ fields }: RecordedRequest, rpcId: string | undefined): string {
  return `${fieldValue(fields, 'mcp-session-id')} ${rpcId}`;
}

export interface RecoveryCounts {
  readonly tally: RebuildTally;
  readonly rebuilding: number;
  readonly journalBytes: number;
  readonly unrecoverable: number;
}

export class JournalRecovery implements Recovery {
  /** Undefined if journals are only kept. */
  readonly parcels: SessionParcels | undefined;
  readonly #journals: Journals;
  readonly #rebuilds: Rebuilds;
  readonly #moves: Moves;
  readonly #reopening: ReopeningStreams;

  constructor(private readonly parts: RecoveryContext) {
    this.#journals = new Journals(parts);
    this.#rebuilds = new Rebuilds(parts, this.#journals);
    this.#reopening = new ReopeningStreams(parts);
    this.#moves = new Moves(parts, this.#journals, this.#rebuilds);
    this.parcels = this.#journals.areReplayed ? new SessionParcels(parts, this.#journals, this.#rebuilds) : undefined;
  }

  get counts(): RecoveryCounts {
    const { tally } = this.parts;
    const unrecoverable = Object.values(tally.gaps).reduce((sum, count) => sum + count);
    return { tally, rebuilding: this.#rebuilds.count, journalBytes: this.#journals.bytes, unrecoverable };
  }

  adopt(interrupted: Entry[]): Entry[] {
    const journals = this.#journals;
    journals.adopt();
    return interrupted.filter((entry) => !journals.areReplayed || !journals.of(entry, true));
  }

  isCancelled({ id, recording }: Intent): boolean {
    if (typeof recording !== 'object') return false;
    const { request } = recording;
    const { rpc } = request;
    const entry = rpc && id !== undefined ? this.parts.table.peek(hashId(id)) : undefined;
    if (!entry || !rpc) return false;
    if (rpc.cancels !== undefined) this.#cancel(entry, callName(request, rpc.cancels));
    const cancelled = this.#journals.peek(entry)?.cancelledIds;
    return rpc.id !== undefined && cancelled?.includes(callName(request, rpc.id)) === true;
  }

  follow(request: SentRequest, isNewSession: boolean): CallFollower {
    const follower = new FollowedCall(this.parts, this.#journals, request, isNewSession);
    if (request.entry?.recovered && listens(request.intent)) this.#reopening.add(request.entry, request.call);
    return follower;
  }

  onRefused(entry: Entry, { recording, role }: Intent): void {
    const changesNothing = recording === 'skip' || (typeof recording === 'object' && recording.request.isSafe);
    if (!changesNothing && role !== 'seed' && role !== 'close') this.#journals.giveUp(entry, 'call_refused');
  }

  onClosing(entry: Entry): void {
    this.#journals.markOver(entry);
  }

  lossBy(entry: Entry, { recording }: Intent): LossCause | undefined {
    const journal = this.#journals.of(entry);
    const request = typeof recording === 'object' ? recording.request : undefined;
    if (request && this.#journals.bringsStaleValue(entry, request)) return 'replay_diverged';
    // An MCP client opens its stream again by itself, whatever became of its calls.
    const isListening = request?.rpc?.listens && fieldValue(request.fields, 'last-event-id') === undefined;
    if (!journal?.isAwaiting || recording === 'skip' || isListening) return undefined;
    const resent = request && journal.resentBy(request);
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
    this.#reopening.tick();
    this.#rebuilds.advance();
    return this.#moves.tick();
  }

  /** A replay could not know when to stop the call, so the call is left out, whatever it had done by then. */
  #cancel(entry: Entry, name: string): void {
    const journal = this.#journals.of(entry);
    if (!journal || journal.cancelledIds?.includes(name)) return;
    journal.cancelledIds = [...(journal.cancelledIds?.slice(-MAX_CANCELLED) ?? []), name];
    const open = journal.open.find(
      ({ request, call }) =>
        typeof request === 'object' && callName(request, request.rpc?.id) === name && call.state !== 'answered',
    );
    if (!open || !this.#journals.append(entry, { type: 'endless', call: open.number })) return;
    open.isCancelled = true;
    if (!open.awaits) open.letGo?.();
    journal.close(open);
    open.call.clearMark();
  }
}
