// `replay --check`: replays recorded sessions on an extra worker, and reports which replies come out differently.
//
// A session's copy is never closed there unless its own client closed it, since the app's close could free an outside
// resource that the live session uses. The copies go when that worker stops.
import { shortHash } from '../../sessions/ids.js';
import type { State } from '../../sessions/lifecycle.js';
import type { Destination } from '../../sessions/worker.js';
import { codeOf, messageOf } from '../../system/log.js';
import { isNeverForgotten } from '../given-values.js';
import { BrokenJournal, type JournalEntry } from '../journal/entries.js';
import type { JournalStore } from '../journal/files.js';
import { Summary } from '../journal/summary.js';
import type { Difference } from './compare.js';
import { looksLikeTime, withAnyIndex } from './ignorable.js';
import { type Divergence, Replay } from './replay.js';
import type { ReplaySettings } from './replayer.js';

const MAX_ROUTES = 100;
const MAX_SHOWN_LENGTH = 60;

interface CheckWorker {
  readonly worker: Destination;
  release(): void;
}

export interface CheckWorkers {
  startForChecks(randomSeed: string | undefined): Promise<CheckWorker>;
}

export interface CheckReport {
  sessions: number;
  /** How many of them their clients had finished. The others, be they open, lost or expired, show only the calls that they had made so far. */
  finished: number;
  same: number;
  /** How many would be the same with the fields of `ignore` ignored. */
  same_with_ignore: number;
  ignore: string[];
  /** How many were replayed with their cookie in a first request that had come without it. */
  began_with_cookie: number;
  /** How many sessions have gone on without their journals, and so could be neither checked nor rebuilt. */
  without_journal: number;
  without_journal_by_cause: Record<string, number>;
  /** For each route with a reply that differed: in how many sessions, and the first such field. */
  routes: { route: string; sessions: number; session: string; field: string; recorded?: string; replayed?: string }[];
}

interface Check {
  readonly journals: JournalStore;
  readonly workers: CheckWorkers;
  readonly settings: ReplaySettings;
  /** How many open sessions a worker can hold. */
  readonly maxSessions: number;
  readonly isPerSession: boolean;
  readonly limit: number;
  readonly gaps: Record<string, number>;
  readonly stateOf: (hash: string) => State | undefined;
  readonly progress: (message: string) => void;
}

/** Checks the latest `limit` sessions, one at a time. */
export async function checkReplay(check: Check): Promise<CheckReport> {
  const { journals, workers, settings, maxSessions, limit, progress } = check;
  const gaps = Object.fromEntries(Object.entries(check.gaps).filter(([, count]) => count > 0));
  const report: CheckReport = {
    sessions: 0,
    finished: 0,
    same: 0,
    same_with_ignore: 0,
    ignore: [],
    began_with_cookie: 0,
    without_journal: Object.values(gaps).reduce((sum, count) => sum + count, 0),
    without_journal_by_cause: gaps,
    routes: [],
  };
  let extra: CheckWorker | undefined;
  let held = 0;
  try {
    for (const [hash] of journals.list().reverse()) {
      const journal = report.sessions < limit ? readJournal(journals, hash) : undefined;
      if (!journal) continue;
      if (settings.riskyTools.includesAny(journal.summary.tools)) {
        report.without_journal++;
        gaps.risky_tool = (gaps.risky_tool ?? 0) + 1;
        continue;
      }
      // A session that simply ends, as a WebSocket does, leaves neither.
      const state = check.stateOf(hash) ?? journal.summary.over ?? 'ended';
      if (state === 'ended' || state === 'fenced') report.finished++;
      if (!extra || held >= maxSessions || check.isPerSession) {
        extra?.release();
        extra = undefined;
        if (!check.isPerSession || report.sessions === 0) progress('starting an extra worker');
        extra = await workers.startForChecks(journal.summary.randomSeed);
        held = 0;
      }
      const found = await divergences(journal, settings, extra.worker);
      const isWebSocket = [...journal.summary.unsettled.values()].some(({ effect }) => effect === 'messages');
      if (journal.summary.over !== 'fenced' && !isWebSocket) held++;
      // The worker may have died of this session.
      if (found.some(({ call }) => call === 0)) held = Infinity;
      if (journal.summary.first?.cookie) report.began_with_cookie++;
      addTo(report, hash, found);
    }
  } finally {
    extra?.release();
  }
  return report;
}

interface Journal {
  readonly entries: JournalEntry[];
  readonly summary: Summary;
}

/** A copy, since a live session's journal grows. Undefined if it is gone, damaged, or has no reply yet. */
function readJournal(journals: JournalStore, hash: string): Journal | undefined {
  try {
    const entries = [...journals.read(hash)];
    const summary = new Summary(entries, true);
    return summary.first && { entries, summary };
  } catch (error) {
    if (error instanceof BrokenJournal || codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** A replay that breaks off gives a last divergence, with the call 0. */
async function divergences({ entries, summary }: Journal, settings: ReplaySettings, to: Destination) {
  const replay = new Replay(settings.rules, settings.cookieName, to);
  const timer = setTimeout(() => replay.close(), settings.timeoutMs);
  const running = [...summary.unsettled.values()].filter(
    ({ state, effect }) => state !== 'answered' && effect !== 'messages',
  );
  const found: Divergence[] = [];
  try {
    const omitted = running.map(({ number }) => number);
    for await (const divergence of replay.run(entries, summary, omitted)) found.push(divergence);
    // After a rebuild, a client would bring these back.
    for (const { call, route, field } of replay.stale.filter(isNeverForgotten))
      found.push({ call, route, differences: [{ field: `(${field})` }] });
  } catch (error) {
    found.push({ call: 0, route: '(any)', differences: [{ field: '(no reply)', replayed: messageOf(error) }] });
  } finally {
    clearTimeout(timer);
    replay.close();
  }
  return found;
}

function addTo(report: CheckReport, hash: string, found: Divergence[]): void {
  const all = found.flatMap(({ differences }) => differences);
  const times = all.filter(looksLikeTime).map(({ field }) => withAnyIndex(field));
  report.sessions++;
  if (all.length === 0) report.same++;
  if (all.length === times.length) report.same_with_ignore++;
  report.ignore = [...new Set([...report.ignore, ...times])].slice(0, MAX_ROUTES);
  for (const route of new Set(found.map((each) => each.route))) {
    const differences = found.filter((each) => each.route === route).flatMap((each) => each.differences);
    // A field that must not be ignored says more than a time that comes before it.
    const serious = differences.find((each) => !looksLikeTime(each));
    const known = report.routes.find((each) => each.route === route);
    const first = { session: shortHash(hash), ...shown(serious ?? differences[0]) };
    if (known) known.sessions++;
    else if (report.routes.length < MAX_ROUTES) report.routes.push({ route, sessions: 1, ...first });
    if (known && serious && report.ignore.includes(withAnyIndex(known.field))) Object.assign(known, first);
  }
}

function shown({ field, recorded, replayed }: Difference = { field: '(body)' }) {
  return { field, recorded: recorded?.slice(0, MAX_SHOWN_LENGTH), replayed: replayed?.slice(0, MAX_SHOWN_LENGTH) };
}
