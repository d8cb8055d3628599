// A worker is killed before, during or after each feature of MCP, with the official SDKs on both sides. The client
// must get the right result or a prompt error, and must never hang.
//
// A cell is one session: a client, a feature and a moment. To save time, all cells of a server run at once, and each
// stops at its moment. The worker is then killed once, the gate is opened, and every cell runs to its end. A session
// first adds 1 to its counter, its feature adds 10, and its last call reads the counter.
//
//   CELLS='Python client, sampling, during' npx vitest run recovery/mcp -t 'TypeScript server'   # only these sessions
//   NO_KILL=1 npx vitest run recovery/mcp   # checks the fixtures: with no kill, every cell gets the right result
import fs from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { PythonClient, Refusal, TypeScriptSession } from '../../support/mcp-clients.js';
import { FIXTURES, uvicorn, waitFor } from '../../support/site.js';
import { sharedSite } from '../../support/sites.js';

const { CELLS = '', NO_KILL } = process.env;
const HANG_MS = 20_000;
const GATE = 'after-the-kill';
const AMOUNT = 10;

const SERVERS = {
  TypeScript: [process.execPath, join(FIXTURES, 'mcp-features-server.js'), '{socket}'],
  Python: uvicorn('mcp_features_server:app'),
};

// What a client may get: the reply to the feature's call, and then the counter.
const REFUSED = expect.stringMatching(/^refused: /);
const RIGHT = { reply: 'added 10', counter: '11' };
const NO_EFFECT = { reply: 'cancelled', counter: '1' };
const CALL_FAILS = { reply: REFUSED, counter: REFUSED };
const THEN_LOST = { reply: 'added 10', counter: REFUSED };

const MOMENTS = ['before', 'during', 'after'];
// biome-ignore format: The columns are the moments.
const EXPECTED = {
  'progress':          [RIGHT,     RIGHT,      RIGHT],
  'sampling':          [RIGHT,     CALL_FAILS, RIGHT],
  'elicitation':       [RIGHT,     CALL_FAILS, RIGHT],
  'roots':             [RIGHT,     CALL_FAILS, RIGHT],
  'cancellation':      [NO_EFFECT, NO_EFFECT,  NO_EFFECT],
  'a resumed stream':  [RIGHT,     RIGHT,      RIGHT],
  'a task':            [RIGHT,     CALL_FAILS, THEN_LOST],
  'a refreshed token': [RIGHT,     RIGHT,      RIGHT],
};

const FURTHER_CELLS = [
  { feature: 'a call that has sent nothing', moment: 'during', expected: RIGHT },
  { feature: 'a keep-alive comment', moment: 'during', expected: RIGHT },
  { feature: 'a priming event', moment: 'during', expected: RIGHT },
  { feature: 'a log message', moment: 'during', expected: RIGHT },
  { feature: 'a call that has yet to ask', moment: 'during', expected: RIGHT },
  { feature: 'sampling with an event store', moment: 'during', expected: CALL_FAILS },
  { feature: 'sampling with an event store', moment: 'after', expected: RIGHT },
  { feature: 'roots over the GET stream', moment: 'before', expected: RIGHT },
  { feature: 'roots over the GET stream', moment: 'during', expected: CALL_FAILS },
  { feature: 'roots over the GET stream', moment: 'after', expected: RIGHT },
  { feature: 'a destructive tool', moment: 'after', expected: THEN_LOST },
  { feature: 'a destructive but idempotent tool', moment: 'after', expected: RIGHT },
  // The Python client lists the tools of its own accord.
  { feature: 'a destructive tool that another session listed', moment: 'after', expected: THEN_LOST, by: 'TypeScript' },
  { feature: '200 pings', moment: 'after', expected: RIGHT, by: 'TypeScript' },
];

const adding = (tool) => (cell) => cell.session.call(tool, { amount: AMOUNT, gate: cell.gate });
const asking = (tool) => ({ use: ({ session }) => session.call(tool, {}), midway: 'asked', holdsAnswer: true });

/**
 * `use` gives the reply to the feature's call. In a cell whose moment is "during", `cell.gate` stops the feature
 * halfway, and the mark named by `midway` shows that it has come that far. `effects` are the actions outside the
 * worker that the server may record, and `path` chooses the server's options.
 */
const FEATURES = {
  progress: {
    midway: 'progressed',
    async use(cell) {
      const reply = await adding('progress')(cell);
      await cell.marked('progressed');
      return reply;
    },
  },
  sampling: asking('sample'),
  elicitation: asking('elicit'),
  roots: asking('roots'),
  cancellation: {
    midway: 'cancellation-held',
    async use(cell) {
      await cell.session.startCall('until_cancelled', { amount: AMOUNT });
      await cell.marked('started');
      await cell.session.cancelCall(cell.gate ?? '');
      if (!cell.gate) await cell.marked('cancelled');
      return 'cancelled';
    },
  },
  'a resumed stream': { path: '/resumable', use: adding('close_stream'), midway: 'resumed' },
  'a task': {
    async use({ session, gate, moment }) {
      // This waits for the rebuild. A task that met the dying worker might have begun there, so its session would be lost.
      if (moment === 'before') await session.call('add', { amount: 0 });
      return session.runTask('job', { amount: AMOUNT, gate });
    },
    midway: 'head-of-tasks-result',
    effects: ['job'],
  },
  'a refreshed token': {
    path: '/guarded',
    midway: 'head-of-tools-call',
    async use(cell) {
      // This waits for a rebuild that is under way, which would have no valid token if the first one expired now.
      if (cell.moment === 'before') await cell.session.call('add', { amount: 0 });
      cell.issueToken(2);
      return adding('add')(cell);
    },
  },

  'a call that has sent nothing': { use: adding('add'), midway: 'head-of-tools-call' },
  'a keep-alive comment': { path: '/keep-alive', use: adding('add'), midway: 'body-began' },
  'a priming event': { path: '/resumable', use: adding('add'), midway: 'body-began' },
  'a log message': { use: adding('log'), midway: 'logged' },
  'a call that has yet to ask': {
    use: ({ session, gate }) => session.call('sample', { gate }),
    midway: 'head-of-tools-call',
  },
  'sampling with an event store': { ...asking('sample'), path: '/resumable' },
  'roots over the GET stream': {
    ...asking('roots_over_get'),
    async use(cell) {
      await cell.marked('listening');
      return cell.session.call('roots_over_get', {});
    },
  },
  'a destructive tool': {
    effects: ['pay'],
    use: (cell) => cell.session.listTools().then(() => adding('pay')(cell)),
  },
  'a destructive but idempotent tool': {
    use: (cell) => cell.session.listTools().then(() => adding('overwrite')(cell)),
  },
  'a destructive tool that another session listed': {
    effects: ['pay'],
    async use(cell) {
      const other = new TypeScriptSession();
      await other.open(cell.options);
      await other.listTools().finally(() => other.leave());
      return adding('pay')(cell);
    },
  },
  '200 pings': {
    async use(cell) {
      for (let pings = 0; pings < 200; pings++) await cell.session.ping();
      return adding('add')(cell);
    },
  },
};

const describeError = (error) => `${error instanceof Refusal ? 'refused' : 'failed'}: ${error.message}`;

/** Waits for the work, but no longer than until it counts as a hang. */
function unlessHung(work, valueIfHung?) {
  let timer: NodeJS.Timeout;
  const hung = new Promise((resolve) => {
    timer = setTimeout(resolve, HANG_MS, valueIfHung);
  });
  return Promise.race([work, hung]).finally(() => clearTimeout(timer));
}

class Cell {
  /** What the client has got so far. */
  got = { reply: 'nothing: the call hangs', counter: 'not read' };
  isAtMoment = false;
  hasEnded = false;

  constructor(site, { client, feature, moment }) {
    this.site = site;
    this.moment = moment;
    this.feature = FEATURES[feature];
    this.id = `${client} ${feature} ${moment}`.replaceAll(' ', '-');
    this.gate = moment === 'during' ? GATE : undefined;
  }

  get options() {
    const { path = '/plain', holdsAnswer } = this.feature;
    const answerGate = holdsAnswer && this.gate;
    return { url: this.site.url + path, directory: this.site.dir, cell: this.id, answer: AMOUNT, answerGate };
  }

  marked(name) {
    return waitFor(() => this.hasEnded || fs.existsSync(join(this.site.dir, `mark-${this.id}-${name}`)));
  }

  /** From now on, the server accepts no other token from this cell. */
  issueToken(number) {
    const file = join(this.site.dir, `token-${this.id}`);
    fs.writeFileSync(`${file}.new`, `${this.id}:${number}`);
    fs.renameSync(`${file}.new`, file);
  }

  async open(session) {
    this.session = session;
    if (this.feature.path === '/guarded') this.issueToken(1);
    await session.open(this.options);
    await session.call('add', { amount: 1 });
  }

  /** Runs up to the cell's moment, and goes on once `killed` has resolved. */
  async run(session, killed) {
    const stopIfAt = async (moment) => {
      if (moment !== this.moment) return;
      if (moment === 'during') await this.marked(this.feature.midway);
      this.isAtMoment = true;
      await killed;
    };
    await this.open(session);
    await stopIfAt('before');
    const use = async () => {
      this.got.reply = await this.feature.use(this).catch(describeError);
    };
    await Promise.all([use(), stopIfAt('during')]);
    await stopIfAt('after');
    this.got.counter = 'nothing: the call hangs';
    this.got.counter = await session.call('read', {}).catch(describeError);
  }

  effects() {
    return this.site.events({ cell: this.id }).map(({ action }) => action);
  }

  async end() {
    this.hasEnded = true;
    await this.session.leave();
  }
}

const ROWS = ['TypeScript', 'Python']
  .flatMap((client) =>
    [
      ...Object.entries(EXPECTED).flatMap(([feature, outcomes]) =>
        MOMENTS.map((moment, column) => ({ feature, moment, expected: outcomes[column] })),
      ),
      ...FURTHER_CELLS.filter(({ by = client }) => by === client),
    ].map((row) => ({ ...row, client, name: `${client} client, ${row.feature}, ${row.moment}` })),
  )
  .filter(({ name }) => name.match(CELLS));

let python: PythonClient;
beforeAll(() => {
  python = new PythonClient();
  return python.ready;
});
afterAll(() => python.stop());

describe.each(Object.keys(SERVERS))('%s server', (server) => {
  const site = sharedSite({
    workers: { command: SERVERS[server], count: 1 },
    sessions: { preset: 'mcp', recover: 'replay', replay: { max_bytes: '64KiB' } },
  });

  // This comes first, since a session that cannot be rebuilt would rightly hold up the restart.
  if (server === 'TypeScript' && !CELLS)
    test('a cancelled call whose POST stays open neither holds up a move nor runs after it', async () => {
      const cell = new Cell(site, { client: 'moved', feature: 'cancellation', moment: 'after' });
      await cell.open(new TypeScriptSession());
      onTestFinished(async () => {
        await unlessHung(cell.session.delete().catch(() => {}));
        await cell.end();
      });
      await cell.feature.use(cell);
      const restart = await unlessHung(site.cli('restart', '--move', '--surge', 'all'), { code: 'it hangs' });
      expect(restart).toMatchObject({ code: 0 });
      expect([await unlessHung(cell.session.call('read', {})), cell.effects()]).toEqual(['1', []]);
      expect((await site.status()).recovery.moved).toBe(1);
    });

  describe('a kill', () => {
    const cells = new Map(ROWS.map((row) => [row.name, new Cell(site, row)]));
    const results = new Map();

    /** Gives the IDs of the killed processes. Some tools take longer on the workers that replace them. */
    async function killWorkers() {
      const workers = await site.workers();
      fs.writeFileSync(join(site.dir, 'slower'), '');
      for (const { pid } of workers) process.kill(pid, 'SIGKILL');
      return workers.map(({ pid }) => pid);
    }

    beforeAll(async () => {
      let goOn: () => void;
      const killed = new Promise<void>((resolve) => {
        goOn = resolve;
      });
      const runs = ROWS.map(({ name, client }) => {
        const cell = cells.get(name);
        const session = client === 'Python' ? python.newSession() : new TypeScriptSession();
        return cell.run(session, killed).catch((error) => {
          cell.got.reply = `no session: ${error.message}`;
        });
      });
      const late = () => [...cells.values()].filter(({ isAtMoment }) => !isAtMoment);
      // A cell that does not reach its moment fails alone. Only a wait in which no cell arrives counts as a hang.
      for (let left = cells.size; left > 0; left = late().length) {
        if (!(await waitFor(() => late().length < left, HANG_MS).catch(() => false))) break;
      }
      const lateCells = late();

      const deadPids = NO_KILL ? [] : await killWorkers();
      site.openGate(GATE);
      goOn();
      // The time that a new worker takes to start is not the gateway's.
      await waitFor(async () => (await site.workers()).some((w) => w.state === 'ready' && !deadPids.includes(w.pid)));
      await unlessHung(Promise.all(runs));
      for (const [name, cell] of cells)
        results.set(name, { got: { ...cell.got }, reachedMoment: !lateCells.includes(cell) });
      await Promise.allSettled([...cells.values()].map((cell) => cell.end()));
    }, 180_000);

    test.each(ROWS.map((row) => [row.name, row]))('%s', (name, { feature, expected }) => {
      const { got, reachedMoment } = results.get(name);
      const told = `the client got ${JSON.stringify(got)}`;
      expect(reachedMoment, `the session was at its moment by the time of the kill; ${told}`).toBe(true);
      expect(got, told).toEqual(NO_KILL && expected !== NO_EFFECT ? RIGHT : expected);
      expect(cells.get(name).effects(), `effects outside the worker; ${told}`).toEqual(FEATURES[feature].effects ?? []);
    });

    test("the gateway's DELETE of an idle session carries the newest token", async () => {
      const guarded = [...cells.values()].filter(({ feature }) => feature.path === '/guarded');
      site.configure({ sessions: { idle_timeout: '100ms' } }).gateway.kill('SIGHUP');
      const tokens = () => [...new Set(site.events({ action: 'delete' }).map(({ token }) => token))].sort();
      await expect.poll(() => tokens().length).toBeGreaterThanOrEqual(guarded.length);
      expect(tokens()).toEqual(guarded.map(({ id }) => `${id}:2`).sort());
    });
  });
});
