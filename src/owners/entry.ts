import type { Transit } from '../routing/hand-over.js';
import type { Known } from '../sessions/decide.js';
import { type Gap, gapNamed } from '../sessions/gaps.js';
import { NAMELESS_PREFIX } from '../sessions/ids.js';
import type { Intent, SavedReply } from '../sessions/intent.js';
import type { Session } from '../sessions/lifecycle.js';
import type { Recovered } from '../sessions/recorded.js';
import type { Refusal } from '../sessions/refusals.js';
import type { Call } from './call.js';
import type { Scheduled } from './deadlines.js';
import { type FormerOwner, OWNER_FILE_VERSION, type OwnerFile, transitFile } from './owner-file.js';

const MAX_FORMER_OWNERS = 8;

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
  readonly intent: Intent;
  readonly call: Call;
  /** A `finite` request ends by itself. A `stream` is an event stream that only its client ends. */
  readonly kind: 'finite' | 'stream' | 'websocket';
  /** A call with the same signature has been admitted while this one ran. */
  hasLookalike: boolean;
  /** Tells the front to stop the request, since the session can no longer serve it. */
  cut(problem: Refusal): void;
  /** Tells the front to take the request from its worker and send it again, since the session is leaving that worker. */
  recall(): void;
}

/** A session in memory: what its owner file says, and the requests that concern it now. */
export class Entry implements Name, Known, Scheduled {
  // What its owner file says.

  /** Undefined before the first write, and after the release. */
  session: Session | undefined = undefined;
  /** Its further names, as when a seed's body names one ID and its reply's cookie another. */
  aliases: Name[] | undefined = undefined;
  /** The hashes of the IDs that its worker has given out within it, the least recently used first. */
  innerIds: Set<string> | undefined = undefined;
  /** Set if the session lasts only as long as one connection, or as long as any request of its group runs. */
  lasts: 'stream' | 'group' | undefined = undefined;
  /** A key that its worker holds for as long as the session lives. */
  key: string | undefined = undefined;
  /** As in `Intent`. Null means that only the owner file has them: see `Table.closeValues`. */
  closeValues: string | null | undefined = undefined;
  /** The signature of each call whose client left before the reply, and may yet send it again. */
  brokenCalls: number[] | undefined = undefined;
  /** The body of its saved reply is in a file of its own. */
  hasSavedBody = false;
  /** How far the gateway has got with the app's close, once the session has expired. */
  appClose: 'unsent' | 'under way' | 'done' = 'unsent';
  /** Set once the session has been rebuilt. */
  recovered: Recovered | undefined = undefined;
  formerOwners: FormerOwner[] | undefined = undefined;
  /** Why it cannot be rebuilt. The file learns of it with the session's next change. */
  gap: Gap | undefined = undefined;
  /** Set while it is changing hosts (transits.ts). */
  transit: (Transit & { readonly key?: string }) | undefined = undefined;

  // What is going on.

  /** When a request of it last began or ended. */
  activeAtMs = 0;
  /** Set while a seed or close runs, which keeps any other seed or close waiting. */
  lock: 'seed' | 'close' | undefined = undefined;
  /**
   * Set while it is being rebuilt on another worker, for which its requests wait. In a `move`, its owner is well.
   * While `reopening`, it has its new owner, and its client's stream is being opened there.
   */
  rebuild: 'recovery' | 'move' | 'reopening' | undefined = undefined;
  /** Another host serves it or may be doing so, and this one must not answer for it. */
  hasLeft = false;
  /** It came from another host, so the lack of an owner here does not mean that its state is gone. */
  isHandedIn = false;
  /** How many closes are on their way to workers that no longer own it. They would free a new session of the same ID. */
  closingCopies = 0;
  waiters: Set<Waiter> | undefined = undefined;
  /** All requests in progress. */
  running: Set<Running> | undefined = undefined;
  /** How many requests it has admitted. */
  requests = 0;

  // Its place among the deadlines, which only deadlines.ts writes.

  dueAtMs = 0;
  heapIndex = -1;

  constructor(
    readonly hash: string,
    readonly id: string | null,
  ) {}

  /** Its loss can be recorded without turning away a client that connects again. */
  get isNameless(): boolean {
    return this.lasts === 'stream' && this.id?.startsWith(NAMELESS_PREFIX) === true;
  }

  get isRebuilding(): boolean {
    return this.rebuild !== undefined || this.transit !== undefined;
  }

  /** The hashes of all its names, the first name first. */
  get hashes(): string[] {
    return [this, ...(this.aliases ?? [])].map(({ hash }) => hash);
  }

  /** Whether a request is in progress that will end by itself. */
  get hasFiniteRequest(): boolean {
    for (const request of this.running ?? []) if (request.kind === 'finite') return true;
    return false;
  }

  /** Since when the session has been idle. Infinity while a request is in progress, unless that is a WebSocket. */
  get idleSinceMs(): number {
    for (const request of this.running ?? []) if (request.kind !== 'websocket') return Infinity;
    return this.activeAtMs;
  }

  hasMember(member: number): boolean {
    return [...(this.running ?? [])].some(({ intent }) => intent.group?.member === member);
  }

  addWaiter(waiter: Waiter): void {
    this.waiters ??= new Set();
    this.waiters.add(waiter);
  }

  cutRunning(problem: Refusal, only: (request: Running) => boolean = () => true): void {
    for (const request of [...(this.running ?? [])]) if (only(request)) request.cut(problem);
  }

  /** The ID by which a worker knows the session, which by default is its owner. */
  idOnWorker(ids = this.recovered?.ids): string {
    return ids?.find(([client]) => client === this.id)?.[1] ?? this.id ?? '';
  }

  /** What `formerOwners` becomes when the rebuild under way takes the session from `owner`. */
  formerOwnersWith(owner: string, nowMs: number): FormerOwner[] {
    const left_by = this.rebuild === 'move' ? 'move' : 'recovery';
    const owners = (this.formerOwners ?? []).concat({ owner, until: new Date(nowMs).toISOString(), left_by });
    if (owners.length > MAX_FORMER_OWNERS) owners.splice(1, 1);
    return owners;
  }

  static fromFile(hash: string, file: OwnerFile): Entry {
    const entry = new Entry(hash, file.session_id);
    entry.lasts = file.stream ? 'stream' : file.group ? 'group' : undefined;
    entry.key = file.key;
    if (Array.isArray(file.inner_ids)) entry.innerIds = new Set(file.inner_ids);
    entry.closeValues = file.carried;
    if (file.broken_call !== undefined) entry.brokenCalls = [...(file.broken_calls ?? []), file.broken_call];
    entry.hasSavedBody = file.saved_file !== undefined;
    entry.recovered = file.recovered;
    entry.formerOwners = file.former_owners;
    entry.gap = gapNamed(file.unrecoverable);
    entry.transit = file.transit;
    entry.hasLeft = file.transit?.side === 'giver';
    if (file.app_closed) entry.appClose = 'done';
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
    file.stream = this.lasts === 'stream' || undefined;
    file.group = this.lasts === 'group' || undefined;
    file.key = this.key;
    file.inner_ids = this.innerIds && [...this.innerIds];
    file.carried = this.closeValues ?? undefined;
    file.broken_call = this.brokenCalls?.at(-1);
    if (this.brokenCalls && this.brokenCalls.length > 1) file.broken_calls = this.brokenCalls.slice(0, -1);
    file.recovered = this.recovered;
    file.former_owners = this.formerOwners;
    file.unrecoverable = this.gap;
    file.app_closed = this.appClose === 'done' || undefined;
    file[saved?.bytes === undefined ? 'saved_reply' : 'saved_file'] = saved;
    return this.transit ? transitFile(file, this.transit) : file;
  }
}

export function sessionOf(file: OwnerFile): Session {
  return {
    state: file.transit?.state ?? file.state,
    owner: file.owner,
    acquiredAtMs: Date.parse(file.acquired_at),
    changedAtMs: Date.parse(file.changed_at ?? file.acquired_at),
    cause: file.cause,
    firstSight: file.first_sight === true,
  };
}
