import { digestOf, type UnsettledCall } from '../journal/summary.js';
import type { LossCause } from '../sessions/lifecycle.js';
import type { RecordedRequest } from '../sessions/recorded.js';

/** A call in a journal whose client is not known to have its whole reply. */
export interface OpenCall extends Omit<UnsettledCall, 'digest'> {
  /** The request itself while a front has it, and otherwise only its digest. */
  request: RecordedRequest | string;
  /**
   * `resending`: its front will send it again once the session is rebuilt. `awaited`: its client must send it again.
   * `maybe delivered`: its reply is recorded, and its front died.
   */
  stage: 'running' | 'resending' | 'awaited' | 'maybe delivered';
  /** How many workers have died under it, or dropped it. */
  deaths: number;
  /** Other sessions may be waiting for it to end. */
  readonly wasSuspect?: boolean;
}

function isSameRequest({ request }: OpenCall, digest: string): boolean {
  return (typeof request === 'string' ? request : digestOf(request)) === digest;
}

/** What memory holds of a session's journal. */
export class SessionJournal {
  calls = 0;
  hasOverlapped = false;
  open: OpenCall[] = [];
  /** Why the owner's state may differ from what the journal gives, until the session has been rebuilt. */
  spoiledBy: LossCause | undefined = undefined;
  /** Its mark in the file `in-flight`, for as long as it has calls that were interrupted. */
  slot: number | undefined = undefined;
  /** The worker from which a move has failed. */
  staysOn: string | undefined = undefined;

  constructor(
    public bytes: number,
    /** The workers that have held the session, and the addresses to avoid. */
    readonly held: string[],
  ) {}

  get interrupted(): OpenCall[] {
    return this.open.filter(({ stage }) => stage !== 'running');
  }

  /** The interrupted call that this request sends again. */
  resentBy(request: RecordedRequest): OpenCall | undefined {
    if (this.slot === undefined) return undefined;
    const digest = digestOf(request);
    const resent = this.interrupted.filter((call) => isSameRequest(call, digest));
    return resent.find((call) => call.request === request) ?? resent.find(({ stage }) => stage !== 'resending');
  }

  close(call: OpenCall): void {
    const index = this.open.indexOf(call);
    if (index >= 0) this.open.splice(index, 1);
  }
}
