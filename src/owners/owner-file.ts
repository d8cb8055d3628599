// The format of an owner file. Whatever a release has written must stay readable here.

import type { Transit } from '../routing/hand-over.js';
import { isWorkerId } from '../sessions/ids.js';
import type { SavedReply } from '../sessions/intent.js';
import { type Cause, STATES, type State } from '../sessions/lifecycle.js';
import type { Recovered } from '../sessions/recorded.js';

export const OWNER_FILE_VERSION = 1;

/** A worker that held a session until the session was rebuilt on another. */
export interface FormerOwner {
  owner: string;
  until: string;
  /** In a `move`, the worker was well. */
  left_by: 'move' | 'recovery';
}

export interface OwnerFile {
  version: number;
  /** Null if the file holds just a worker ID. */
  session_id: string | null;
  owner: string;
  state: State;
  acquired_at: string;
  changed_at?: string;
  cause?: Cause;
  /** On a further name of a session: the name of the session's first file, which is the one that counts. */
  alias_of?: string;
  first_sight?: true;
  /** The session lasts as long as one connection. */
  stream?: true;
  /** The session is a group of requests. */
  group?: true;
  key?: string;
  /** The hashes of the session's inner IDs. */
  inner_ids?: string[];
  /** The session's close values, as in `Intent`. */
  carried?: string;
  /** What a call looked like whose client left before the reply. */
  broken_call?: number;
  /** Earlier such calls. */
  broken_calls?: number[];
  /** The gateway is done sending the app's close. */
  app_closed?: true;
  recovered?: Recovered;
  /** Oldest first: its first owner, and the latest few. */
  former_owners?: FormerOwner[];
  /** With recovery: why the session cannot be rebuilt. */
  unrecoverable?: string;
  saved_reply?: SavedReply;
  /** In place of `saved_reply`, for one whose body is in a file of its own. */
  saved_file?: SavedReply;
  /** Set while the session is changing hosts, with its true state. `key` is one that it will hold once it has arrived. */
  transit?: Transit & { state: State; key?: string };
}

export class BrokenOwnerFile extends Error {}
export class NewerOwnerFile extends BrokenOwnerFile {}

/** Stands in for a file that is broken or gone. Its owner is no worker. */
export function standInFile(state: State, nowMs: number): OwnerFile {
  return { version: 0, session_id: null, owner: '0'.repeat(32), state, acquired_at: new Date(nowMs).toISOString() };
}

/** A release that knows nothing of a transit must not serve the session either, and so reads it as lost. */
export function transitFile(file: OwnerFile, transit: Transit, key?: string): OwnerFile {
  return { ...file, state: 'lost', transit: { key, ...transit, state: file.state } };
}

export function formatOwnerFile(file: OwnerFile): string {
  return `${JSON.stringify(file)}\n`;
}

/** `modifiedAtMs` stands in for the time of acquiring in a file that holds just a worker ID. */
export function parseOwnerFile(text: string, modifiedAtMs: () => number): OwnerFile {
  const trimmed = text.trim();
  if (isWorkerId(trimmed)) {
    const acquired_at = new Date(modifiedAtMs()).toISOString();
    return { version: OWNER_FILE_VERSION, session_id: null, owner: trimmed, state: 'open', acquired_at };
  }
  let file: Partial<Record<keyof OwnerFile, unknown>> | null;
  try {
    file = JSON.parse(trimmed);
  } catch {
    throw new BrokenOwnerFile(trimmed === '' ? 'it is empty' : 'it is neither JSON nor a worker ID');
  }
  if (typeof file?.version !== 'number') throw new BrokenOwnerFile('it has no version');
  if (file.version > OWNER_FILE_VERSION) {
    throw new NewerOwnerFile(`it has version ${file.version}, which only a newer session-gateway can read`);
  }
  if (typeof file.owner !== 'string' || !isWorkerId(file.owner)) throw new BrokenOwnerFile('its owner is no worker ID');
  if (!STATES.includes(file.state as State)) throw new BrokenOwnerFile('its state is unknown');
  if (typeof file.session_id !== 'string' && file.session_id !== null)
    throw new BrokenOwnerFile('it has no session_id');
  for (const time of [file.acquired_at, file.changed_at ?? file.acquired_at]) {
    if (typeof time !== 'string' || Number.isNaN(Date.parse(time))) throw new BrokenOwnerFile('it has no valid time');
  }
  return file as OwnerFile;
}
