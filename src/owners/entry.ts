import type { Known } from '../sessions/decide.js';
import type { Intent, SavedReply } from '../sessions/intent.js';
import type { Session } from '../sessions/lifecycle.js';
import type { Recovered } from '../sessions/recorded.js';
import type { Refusal } from '../sessions/refusals.js';
import type { Address } from '../sessions/worker.js';
import type { Scheduled } from './deadlines.js';
import { OWNER_FILE_VERSION, type OwnerFile } from './owner-file.js';
import type { SessionJournal } from './session-journal.js';

export interface Name {
  readonly hash: string;
  readonly id: string | null;
}

/** Something that waits for a session's lock or its running requests. */
export interface Waiter {
  mustWait(entry: Entry): boolean;
  admit(): void;
}

/** A request that a worker has been given for a session. */
export interface Running {
  /** A WebSocket, or an event stream that only its client ends. */
  readonly isEndless: boolean;
  readonly intent: Intent;
  /** A call with the same signature has been admitted while this one ran. */
  hasLookalike: boolean;
  cut(problem: Refusal): void;
  /** Like `cut`, but the session is not lost, since the request may be sent again. */
  interrupt(problem: Refusal): void;
  /** Its whole reply is in the journal, so it needs nothing more of its worker. */
  readonly isRecordedWhole: boolean;
}

/** A session in memory: what its owner file says, and the requests that concern it now. */
export class Entry implements Name, Known, Scheduled {
  /** Undefined before the first write, and after the release. */
  session: Session | undefined = undefined;
  /** Its further names, as when a seed's body names one ID and its reply's cookie another. */
  aliases: Name[] | undefined = undefined;
  /** The session lasts as long as one connection. */
  stream = false;
  group = false;
  /** A key that its worker holds for as long as the session lives. */
  key: string | undefined = undefined;
  /** What the app's close needs from the seed. Null means that only the owner file has it: see `Table.carried`. */
  carried: string | null | undefined = undefined;
  /** What each call looked like whose client left before the reply, and may yet send it again. */
  brokenCalls: number[] | undefined = undefined;
  hasSavedBody = false;
  /** The gateway is done sending the app's close. */
  appClosed = false;
  recovered: Recovered | undefined = undefined;
  /** Only its size while it has not been read, or is over. Undefined if the session has none. */
  journal: SessionJournal | number | undefined = undefined;
  isRebuilding = false;
  /** Closes on their way to workers that no longer own it. They would free a new session of the same ID. */
  closingCopies = 0;
  /** Where the front of a rebuilt WebSocket connects. */
  relay: Address | undefined = undefined;

  activeAtMs = 0;
  /** How many requests in progress keep it from idling. WebSockets do not. */
  busy = 0;
  lock: 'seed' | 'close' | undefined = undefined;
  /** The app's close for an expired session is under way. */
  closingApp = false;
  waiters: Set<Waiter> | undefined = undefined;
  /** All requests in progress. */
  running: Set<Running> | undefined = undefined;
  /** How many requests it has admitted. */
  requests = 0;
  dueAtMs = 0;
  heapIndex = -1;

  constructor(
    readonly hash: string,
    readonly id: string | null,
  ) {}

  /** Whether a request is in progress that will end by itself. */
  get hasFiniteRequest(): boolean {
    for (const request of this.running ?? []) if (!request.isEndless) return true;
    return false;
  }

  hasMember(member: number): boolean {
    return [...(this.running ?? [])].some(({ intent }) => intent.member === member);
  }

  addWaiter(waiter: Waiter): void {
    this.waiters ??= new Set();
    this.waiters.add(waiter);
  }

  cutRunning(problem: Refusal, only: (request: Running) => boolean = () => true): void {
    for (const request of [...(this.running ?? [])]) if (only(request)) request.cut(problem);
  }

  interruptRunning(problem: Refusal): void {
    for (const request of this.running ?? []) if (!request.isRecordedWhole) request.interrupt(problem);
  }

  get hasUnrecordedReply(): boolean {
    return [...(this.running ?? [])].some(({ isRecordedWhole }) => !isRecordedWhole);
  }

  /** The ID by which a worker knows the session, which by default is its owner. */
  idOnWorker(ids = this.recovered?.ids): string {
    return ids?.find(([client]) => client === this.id)?.[1] ?? this.id ?? '';
  }

  static fromFile(hash: string, file: OwnerFile): Entry {
    const entry = new Entry(hash, file.session_id);
    entry.stream = file.stream === true;
    entry.group = file.group === true;
    entry.key = file.key;
    entry.carried = file.carried;
    if (file.broken_call !== undefined) entry.brokenCalls = [...(file.broken_calls ?? []), file.broken_call];
    entry.hasSavedBody = file.saved_file !== undefined;
    entry.recovered = file.recovered;
    entry.appClosed = file.app_closed === true;
    return entry;
  }

  toFile(session: Session, name: Name, saved?: SavedReply): OwnerFile {
    const file: OwnerFile = {
      version: OWNER_FILE_VERSION,
      session_id: name.id,
      owner: session.owner,
      state: session.state,
      acquired_at: new Date(session.acquiredAtMs).toISOString(),
      changed_at: new Date(session.changedAtMs).toISOString(),
      cause: session.cause,
    };
    if (name !== this) {
      file.alias_of = this.hash;
      return file;
    }
    file.first_sight = session.firstSight || undefined;
    file.stream = this.stream || undefined;
    file.group = this.group || undefined;
    file.key = this.key;
    file.carried = this.carried ?? undefined;
    file.broken_call = this.brokenCalls?.at(-1);
    if (this.brokenCalls && this.brokenCalls.length > 1) file.broken_calls = this.brokenCalls.slice(0, -1);
    file.recovered = this.recovered;
    file.app_closed = this.appClosed || undefined;
    file[saved?.bytes === undefined ? 'saved_reply' : 'saved_file'] = saved;
    return file;
  }
}

export function sessionOf(file: OwnerFile): Session {
  return {
    state: file.state,
    owner: file.owner,
    acquiredAtMs: Date.parse(file.acquired_at),
    changedAtMs: Date.parse(file.changed_at ?? file.acquired_at),
    cause: file.cause,
    firstSight: file.first_sight === true,
  };
}
