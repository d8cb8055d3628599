// What `status --json` prints, and the status page reads. Fields are only ever added.
import type { Cause, State } from '../sessions/lifecycle.js';
import type { WorkerState } from '../sessions/worker.js';

export interface WorkerStatus {
  id: string;
  name: string;
  /** Null for a worker that someone else started. */
  pid: number | null;
  state: WorkerState;
  /** Open sessions. */
  sessions: number;
  /** Copies of other workers' sessions that recovery has left on it, and that the app has not freed. Each takes a seat. */
  copies: number;
  in_flight: number;
  address: string;
  /** The next two are null for a worker that someone else started. */
  slot: number | null;
  /** How many workers have served in its slot and left it, since the gateway started. */
  restarts: number | null;
  started_at: string;
  /** With its children. Null where the system does not show it. */
  rss_bytes: number | null;
  /** The same, with each shared page counted once over all processes. In a large pool it is null until its turn has come. */
  pss_bytes: number | null;
  /** What it is for, where each session has a worker of its own. */
  use: 'unused' | 'taken' | 'shared' | null;
  /** What an operator should know about it, as a sentence. */
  notice: string | null;
}

/** A worker that exited by itself, or was stopped while it had open sessions. */
export interface Exit {
  at: string;
  worker: string;
  worker_id: string;
  how: string;
  /** Why it went, such as `crash`, `deadline` or `stop`. Later releases may add reasons. */
  exit_reason: string;
  sessions: number;
}

export const RECENT_EXITS = 20;
/** How many losses a status has at most. It has as many expiries besides. */
export const RECENT_LOSSES = 50;

/** Sessions that were lost together, or expired together. */
export interface Loss {
  at: string;
  cause: Cause;
  /** With the cause `owner_exited`, as in `Exit`. Null if no gateway saw the worker go. */
  exit_reason: string | null;
  /** Names are used again, and IDs are not. */
  worker: string;
  worker_id: string;
  count: number;
  /** The start of the hash of one of the sessions. */
  session: string;
}

/** Something that the gateway itself is short of, or cannot do. */
interface TroubleStatus {
  kind: string;
  cause: string;
  since: string;
}

export const HOST_STATES = ['ready', 'draining', 'unreachable', 'gone'] as const;

export interface FleetStatus {
  name: string;
  /** This host's ID. */
  host: string;
  /** New sessions start only while the store is ready. */
  store: 'ready' | 'publishing' | 'unreachable';
  hosts: {
    id: string;
    name: string;
    address: string;
    state: (typeof HOST_STATES)[number];
    /** The numbers of the host's ready workers, and of their open sessions. */
    workers: number;
    sessions: number;
    /** With `status --fleet`, for each host that answers. */
    status?: Status;
  }[];
}

export interface RecoveryStatus {
  mode: 'replay' | 'record';
  /** Sessions that are being rebuilt, or wait to be. */
  rebuilding: number;
  recovered: number;
  moved: number;
  /** Rebuilds and moves that failed, by cause. */
  failed: Record<string, number>;
  /** Of those that succeeded, each from when it was found to be needed. */
  total_ms: number;
  longest_ms: number;
  journal_bytes: number;
  /** How many sessions have gone on without their journals. */
  unrecoverable: number;
  unrecoverable_by_cause: Record<string, number>;
}

export interface Status {
  pid: number;
  version: string;
  listen: string;
  admin: string | null;
  preset: string;
  started_at: string;
  ready: boolean;
  fronts: { pid: number }[];
  workers: WorkerStatus[];
  /** Set if each session has a worker of its own. */
  per_session: { max: number; warm: number } | null;
  /** Under `preload`: the process from which new workers are forked. */
  importer: { pid: number; pss_bytes: number | null } | null;
  /** The cap on each worker. */
  max_sessions: number | null;
  sessions: Record<State, number>;
  queued: number;
  requests: number;
  /** How many of them named no session, apart from health checks, and their share from 0 to 1. */
  requests_without_session: number;
  share_without_session: number;
  /** Signs that the rules miss some sessions. Empty when all is well. */
  warnings: string[];
  recent_losses: Loss[];
  recent_exits: Exit[];
  /** A sentence, while workers crash again and again. */
  crash_loop: string | null;
  /** Workers' replies with a status of 5xx. */
  app_errors: number;
  /** The gateway's own refusals, by kind. */
  refusals: Record<string, number>;
  max_memory_bytes: number | null;
  /** While workers cannot boot, the reason and the output of the last worker that tried. */
  boot_error: string | null;
  /** The last `restart` that failed, until one succeeds. */
  failed_restart: { at: string; message: string } | null;
  /** Empty when all is well. */
  troubles: TroubleStatus[];
  /** What workers printed faster than it could be logged. */
  dropped_output_bytes: number;
  fleet: FleetStatus | null;
  /** Null while `sessions.recover` is off. */
  recovery: RecoveryStatus | null;
}

/** One point of the status page's plots. */
export interface Sample {
  at: number;
  open: number;
  queued: number;
  requests: number;
  /** Refusals, and workers' replies with a status of 5xx. */
  errors: number;
  /** How many requests have taken up to each of `latency_bounds_ms`, and then how many took longer. */
  latencies: number[];
}

/** What the status page reads. */
export interface Overview extends Status {
  /** Set where each session has a worker of its own. `workers` then has only a few. */
  workers_summary: string | null;
  samples: Sample[];
  latency_bounds_ms: number[];
  causes: Record<Cause, string>;
  expiry_causes: readonly Cause[];
  max_recent_losses: number;
  max_recent_exits: number;
}

/** The answer to a search for a session's owner. */
export interface Found {
  /** The start of the hash of the session's ID. */
  session: string;
  owner: string;
  /** The owner's name, even if it is gone. */
  worker: string | null;
  state: State;
  cause: Cause | null;
  exit_reason: string | null;
  acquired_at: string;
  changed_at: string;
  rebuilds: number;
  /** As in the owner file, with their names. */
  former_owners: { owner: string; worker: string | null; until: string; left_by: 'move' | 'recovery' }[];
}
