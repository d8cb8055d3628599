// Runs generated cases against a gateway in front of fixtures/hasher.js, a round at a time.
//
// A round starts many cases, and each runs to the point where it wants to be hit. Then the cases without such a point
// start, and while those run, workers are killed or their sessions are moved. At last the round's gate opens, all cases
// run to their ends, and the oracle judges them.

import { once } from 'node:events';
import net from 'node:net';
import { createInterface } from 'node:readline';
import { onTestFinished } from 'vitest';
import { ask } from '../../../dist/admin/control.js';
import { sized } from '../long-form.js';
import { FIXTURES, sha256, waitFor } from '../site.js';
import { newSite } from '../sites.js';
import { BODY_LIMIT, JOURNAL_LIMIT, makeCase } from './cases.js';
import { deferred, HttpClient, SocketClient } from './clients.js';
import { judge } from './oracle.js';

const WORKERS = 3;
/** A case's seed is its round's number times this, plus its place in the round. */
const SEEDS_PER_ROUND = 1000;
/** A case that takes this long to get to its point, or from there to its end, is taken to hang. */
const HANG_MS = Number(process.env.HANG_MS ?? 90_000);

/** What a round can do to the workers, which come fullest first. One of them always stays alive. */
const BLOWS = {
  'two kills at once': (round, [first, second]) => round.kill(first, second),
  'restart --move': (round, workers) => round.move('restart', workers),
  'a kill during the rebuilds after another': async (round, [first, second]) => {
    await round.kill(first);
    round.open();
    await round.kill(second);
  },
  'drain --move': (round, [first]) => round.move('drain', [first]),
  'a kill during drain --move': async (round, [first, second]) => {
    await round.move('drain', [first], { isInterrupted: true });
    await round.kill(second);
  },
  'one kill': (round, [first]) => round.kill(first),
};
const BLOW_NAMES = Object.keys(BLOWS);

export const roundOf = (seed) => Math.floor(seed / SEEDS_PER_ROUND);
export const frontsOf = (round) => 1 + (round % 2);
const blowOf = (round) => BLOW_NAMES[Math.floor(round / 2) % BLOW_NAMES.length];

/** The first rounds are small, so that a short run has every blow with one front and with two. */
const SMALL_ROUNDS = { count: 2 * BLOW_NAMES.length, size: sized(25, 50) };
export const SHORT_RUN_CASES = SMALL_ROUNDS.count * SMALL_ROUNDS.size;
export const sizeOf = (round) => (round < SMALL_ROUNDS.count ? SMALL_ROUNDS.size : 800);

export function casesOf(round, count = sizeOf(round)) {
  return Array.from({ length: count }, (_, index) => makeCase(round * SEEDS_PER_ROUND + index));
}

/** A site for such rounds, whose gateway is still to be started. */
export async function newStage(fronts) {
  const site = newSite();
  site.configure({
    fronts,
    // The workers do not live long enough to gain from the optimizing compiler.
    workers: {
      command: [process.execPath, '--no-opt', '--single-threaded-gc', `${FIXTURES}/hasher.js`, '{socket}', site.dir],
      count: WORKERS,
    },
    limits: { body: BODY_LIMIT, body_timeout: '5m' },
    sessions: {
      preset: 'none',
      recover: 'replay',
      replay: { max_bytes: JOURNAL_LIMIT, timeout: '60s' },
      close_retry_window: '20s',
      id: [{ header: 'x-session' }, { path: '/in/{id}/*' }, { query: 'session' }],
      routes: [
        { match: 'POST /open', role: 'seed', id: [], learn: { json: 'session' } },
        { match: 'POST /open-as', role: 'seed' },
        { match: 'POST /json/*', id: { json: 'session' } },
        { match: 'POST /close', role: 'close' },
        { match: 'GET /socket', when: { websocket: true }, role: 'seed', lasts: 'stream', replay: 'messages' },
      ],
      close: { request: 'POST /close', headers: { 'x-session': '{id}' } },
    },
  });
  const stage = new Stage(site);
  const server = net.createServer((socket) => stage.onWorker(socket)).listen(`${site.dir}/test.sock`);
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  return stage;
}

class Stage {
  #sockets = new Set();
  #lastOpenGate = -1;
  #round;

  constructor(site) {
    this.site = site;
  }

  onWorker(socket) {
    let worker;
    this.#sockets.add(socket);
    socket.write(`${this.#lastOpenGate}\n`);
    createInterface({ input: socket })
      .on('error', () => {})
      .on('line', (line) => {
        if (worker) this.#round?.hear(line);
        else worker = line.split(' ')[1];
      });
    socket.on('error', () => {});
    socket.on('close', () => {
      this.#sockets.delete(socket);
      this.#round?.hear(`gone ${worker}`);
    });
  }

  /** Returns a verdict for each case. The numbers of a stage's rounds must rise. */
  async play(number, cases) {
    const previous = this.#round?.fates;
    await waitFor(async () => {
      const workers = await this.site.workers();
      return workers.length === WORKERS && workers.every(({ id, state }) => state === 'ready' && !previous?.has(id));
    });
    this.#round = new Round(this.site, number, () => {
      this.#lastOpenGate = number;
      for (const socket of this.#sockets) socket.write(`${number}\n`);
    });
    return this.#round.play(cases);
  }
}

/** Waits for one of the promises of each running case, and gives up the cases that hang. */
function allOrGiveUp(running, promise) {
  return Promise.all(
    running.map((each) => {
      const timer = setTimeout(each.giveUp, HANG_MS);
      return each[promise].finally(() => clearTimeout(timer));
    }),
  );
}

class Round {
  /** Whether a worker has been `killed` or `moved` from, or is about to be, by its ID. */
  fates = new Map();
  #gate = deferred();
  opened = this.#gate.promise;
  #news = new Map();
  #commands = [];

  constructor(site, number, openWorkersGates) {
    Object.assign(this, { site, number, port: site.port });
    this.opened.then(openWorkersGates);
  }

  /** Resolves once a worker has said this, even if it did so earlier. */
  news(line) {
    return this.#awaited(line).promise;
  }

  hear(line) {
    this.#awaited(line).resolve();
  }

  open() {
    this.#gate.resolve();
  }

  async kill(...workers) {
    await this.#announce(workers, 'killed');
    for (const { pid } of workers) process.kill(pid, 'SIGKILL');
    await Promise.all(workers.map(({ id }) => this.news(`gone ${id}`)));
  }

  /** Resolves once the sessions that can move now have done so, or with `isInterrupted` once they have begun to. */
  async move(command, workers, { isInterrupted = false } = {}) {
    const { recovery: before } = await this.#announce(workers, 'moved');
    const request = { command, workers: workers.map(({ name }) => name), move: true, surge: WORKERS };
    this.#commands.push(
      ask(this.site.runtimeDir, request).then(
        () => undefined,
        (error) => error,
      ),
    );
    let lastMoved = before.moved;
    let quietLooks = 0;
    await waitFor(async () => {
      const { workers: present, recovery } = await this.site.status();
      if (present.some(({ id, state }) => this.fates.has(id) && state === 'ready')) return false;
      quietLooks = recovery.rebuilding === 0 && recovery.moved === lastMoved ? quietLooks + 1 : 0;
      lastMoved = recovery.moved;
      // If no session can move yet, nothing shows it but that none does.
      return recovery.moved > before.moved ? isInterrupted || quietLooks > 0 : quietLooks > 10;
    });
  }

  async play(cases) {
    const waiting = cases.filter(({ waits }) => waits).map((made) => this.#start(made));
    await allOrGiveUp(waiting, 'arrived');
    const workers = (await this.site.workers()).sort((a, b) => b.sessions - a.sessions);
    const free = cases.filter(({ waits }) => !waits).map((made) => this.#start(made));
    // In every other turn through the blows, the free cases have got further when the blow comes.
    if (free.length > 0 && this.number % (4 * BLOW_NAMES.length) < 2 * BLOW_NAMES.length)
      await Promise.race(free.map(({ ended }) => ended));
    await BLOWS[blowOf(this.number)](this, workers);
    this.open();
    const finished = await allOrGiveUp([...waiting, ...free], 'ended');
    for (const error of await Promise.all(this.#commands)) if (error) throw error;
    return finished.map((result) => this.#verdictOn(result));
  }

  #start(made) {
    const [arrival, overdue] = [deferred(), deferred()];
    const client = new (made.type === 'WebSocket' ? SocketClient : HttpClient)(made, this, arrival.resolve);
    const run = client.run().catch((error) => {
      client.error = error;
    });
    const ended = Promise.race([run, overdue.promise]).then(() => this.#finish(client));
    const giveUp = () => {
      client.hangs = true;
      overdue.resolve();
    };
    return { ended, arrived: Promise.race([arrival.promise, ended]), giveUp };
  }

  #awaited(line) {
    if (!this.#news.has(line)) this.#news.set(line, deferred());
    return this.#news.get(line);
  }

  /** A status is gathered from all fronts, so whatever they noticed before the announcement is known before the blow. */
  #announce(workers, fate) {
    for (const { id } of workers) this.fates.set(id, fate);
    return this.site.status();
  }

  async #finish(client) {
    const { id, summary, loss } = client;
    const cause = id && !summary ? this.site.owner(id)?.cause : undefined;
    // What the client sees from now on is the test's own doing.
    const seen = client.seen.map((each) => ({ ...each }));
    const result = { client: { ...client, seen }, cause, fates: new Map(this.fates) };
    client.dispose();
    // A session that is left open would hold up a drain.
    if (id && !summary && !loss)
      await ask(this.site.runtimeDir, { command: 'release', hash: sha256(id), fence: true }).catch(() => {});
    return result;
  }

  #verdictOn({ client, cause, fates }) {
    const { made, seen, summary, loss, id, owners, error } = client;
    const verdict = error ? { fault: 'wrong reply' } : judge(client, fates, cause);
    // A WebSocket has no further head that could show a rebuild, but it cannot outlive its worker without one.
    const hasOutlived = made.type === 'WebSocket' && [...owners].some((owner) => fates.get(owner) === 'killed');
    const isRebuilt = !!summary && (hasOutlived || seen.some(({ rebuilds }) => rebuilds > 0));
    if (!verdict.fault) return { ...verdict, isRebuilt, cause };
    const hash = id && sha256(id).slice(0, 12);
    const report = [
      `SEED=${made.seed}: ${verdict.fault} (${made.type}, ${this.site.config.fronts} front(s), ${blowOf(this.number)})`,
      ...seen.map(({ digest, text, outcome, status, detail, rebuilds, racedWith }) => {
        const notes = [outcome, status, detail, rebuilds && `rebuilt ${rebuilds}x`, racedWith && `worker ${racedWith}`];
        return `  ${digest ?? ' '.repeat(12)} ${text}\n${' '.repeat(17)}-> ${notes.filter(Boolean).join(', ')}`;
      }),
      summary && `  The worker counted: ${summary.digests?.join(' ')}`,
      !summary && loss && `  Lost, with the cause ${cause ?? loss}`,
      error && `  The client failed: ${error.stack}`,
      ...this.site.logs.filter(({ session }) => hash && session === hash).map(({ msg }) => `  Log: ${msg}`),
    ];
    return { ...verdict, cause, calls: seen.length, report: report.filter(Boolean).join('\n') };
  }
}

/** Counts verdicts, and keeps those with a fault. */
export class Tally {
  cases = 0;
  rebuilt = 0;
  lost = {};
  wrong = {};
  faults = [];
  #startedAtMs = performance.now();

  add(verdicts) {
    const count = (counts, name) => Object.assign(counts, { [name]: (counts[name] ?? 0) + 1 });
    for (const verdict of verdicts) {
      this.cases++;
      if (verdict.isRebuilt) this.rebuilt++;
      if (verdict.excuse) count(this.lost, `${verdict.cause ?? 'closed WebSocket'}, after ${verdict.excuse}`);
      if (!verdict.fault) continue;
      count(this.wrong, verdict.cause ? `${verdict.fault} (${verdict.cause})` : verdict.fault);
      this.faults.push(verdict);
    }
  }

  get summary() {
    const perSecond = Math.round((1000 * this.cases) / (performance.now() - this.#startedAtMs));
    const section = (title, counts) => [
      `${Object.values(counts).reduce((sum, count) => sum + count, 0)} ${title}`,
      ...Object.keys(counts)
        .sort()
        .map((name) => `  ${String(counts[name]).padStart(6)} ${name}`),
    ];
    return [
      `${this.cases} cases, ${perSecond} a second`,
      `${this.rebuilt} rebuilt or moved`,
      ...section('lost as the manual allows', this.lost),
      ...section('wrong', this.wrong),
    ].join('\n');
  }

  /** The reports of the shortest cases with each kind of fault, since those are the easiest to follow. */
  reports(eachKind) {
    const shown = {};
    return this.faults
      .toSorted((a, b) => a.fault.localeCompare(b.fault) || a.calls - b.calls)
      .filter(({ fault }) => {
        shown[fault] = (shown[fault] ?? 0) + 1;
        return shown[fault] <= eachKind;
      })
      .map(({ report }) => report);
  }
}
