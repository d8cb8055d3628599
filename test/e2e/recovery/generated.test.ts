// Generated traffic of every kind, through kills and moves. Each session must end with the state that its client saw it
// get, or be lost for a reason that the manual gives. test/support/traffic has the generator and the oracle.
//
//   CASES=100000   the long form
//   SEED=4017      only this case, with the gateway's debug log
//   ROUND=4        only the round of the seeds 4000 to 4999, for a fault that needs the other cases around it
//   REPORTS=50     how many cases to print for each kind of fault
//   HANG_MS=10000  how soon to give up on a case that hangs
import { expect, onTestFinished, test } from 'vitest';
import { startGateway } from '../../../src/index.js';
import * as summaries from '../../../src/recovery/journal/summary.js';
import { Journals } from '../../../src/recovery/journals.js';
import * as classifying from '../../../src/rules/classify.js';
import { plant } from '../../support/faults.js';
import { callsOf, JOURNAL_LIMIT, makeCase } from '../../support/traffic/cases.js';
import { casesOf, frontsOf, newStage, roundOf, SHORT_RUN_CASES, sizeOf, Tally } from '../../support/traffic/rounds.js';

const { SEED, ROUND, REPORTS = 5 } = process.env;
const CASES = Number(process.env.CASES ?? SHORT_RUN_CASES);
const isRerun = SEED !== undefined || ROUND !== undefined;

function roundsToPlay() {
  if (isRerun) return [SEED === undefined ? Number(ROUND) : roundOf(Number(SEED))];
  const rounds = [];
  for (let cases = 0; cases < CASES; cases += sizeOf(rounds.at(-1))) rounds.push(rounds.length);
  return rounds;
}

test('a session ends with the state that its client saw, or is lost for a reason in the manual', {
  timeout: 180_000 + CASES * 100,
}, async () => {
  const tally = new Tally();
  // The two gateways run side by side, so that one works while the other waits for its new workers.
  const runs = [1, 2].map(async (fronts) => {
    const rounds = roundsToPlay().filter((round) => frontsOf(round) === fronts);
    if (rounds.length === 0) return;
    const stage = await newStage(fronts);
    await stage.site.configure({ log: { level: isRerun ? 'debug' : 'info' } }).start();
    for (const round of rounds) {
      tally.add(await stage.play(round, SEED === undefined ? casesOf(round) : [makeCase(Number(SEED))]));
      if (process.env.CASES) console.log(`Round ${round}: ${tally.cases} cases so far, ${tally.faults.length} wrong`);
    }
    if (SEED !== undefined) console.log(stage.site.logs.map((line) => JSON.stringify(line)).join('\n'));
  });
  const errors = (await Promise.allSettled(runs)).flatMap((run) => (run.status === 'rejected' ? [run.reason] : []));
  console.log([...tally.reports(Number(REPORTS)), tally.summary].join('\n\n'));
  if (errors.length > 0) throw errors[0];
  expect(tally.wrong, tally.reports(1).join('\n\n')).toEqual({});
  if (!isRerun) expect(tally.rebuilt).toBeGreaterThan(tally.cases / 10);
});

/** Has the journal treat the calls of one method as if their route said `replay: <recording>`. */
function plantRecording(method, recording) {
  plant(classifying, 'classify', (real) => (...given) => {
    const kind = real(...given);
    return given.some((each) => each?.method === method) ? { ...kind, recording } : kind;
  });
}

/** Each has the verdict that it must cause, and changes a call into one that it affects. */
const FAULTS = [
  [
    'a kind of call that is left out',
    'wrong state',
    () => plantRecording('PUT', 'skip'),
    (call) => Object.assign(call, { method: 'PUT' }),
  ],
  [
    'a kind of call that ends the journal',
    'needless loss',
    () => plantRecording('PUT', 'never_route'),
    (call) => Object.assign(call, { method: 'PUT' }),
  ],
  [
    'an interrupted call that is both replayed and sent again',
    'wrong state',
    () => plant(summaries, 'callsToOmit', () => () => new Set()),
    ({ reply }) => Object.assign(reply, { breaks: { when: 'before', times: 'once' } }),
  ],
  [
    'a journal that stays although it lacks a call',
    'wrong state',
    () => plant(Journals.prototype, 'giveUp', () => () => {}),
    ({ body }) => Object.assign(body, { size: 'past max_bytes', bytes: JOURNAL_LIMIT + 1 }),
  ],
];

/** Cases of small POSTs with small replies, which wait for the kill after their last call. */
function plainCases(count) {
  const isPlain = ({ method, idIn, body, reply, leaves }) =>
    method === 'POST' &&
    idIn !== 'json' &&
    body?.size === 'small' &&
    !body.coding &&
    !leaves &&
    reply.shape === 'whole' &&
    reply.size === 'small' &&
    !reply.coding &&
    !reply.breaks;
  const cases = [];
  for (let seed = 0; cases.length < count; seed++) {
    const made = makeCase(seed);
    if (made.waits || made.type === 'WebSocket' || !callsOf(made).every(isPlain)) continue;
    made.steps.at(-1).waitsAfter = true;
    cases.push({ ...made, waits: true });
  }
  return cases;
}

// The gateway runs in this process, so that the fault can be planted in it.
test.each(isRerun ? [] : FAULTS)('the oracle finds %s', async (_, fault, plantFault, affect) => {
  const cases = plainCases(16);
  for (const made of cases.slice(4)) affect(callsOf(made)[0]);
  plantFault();
  const stage = await newStage(1);
  const { site } = stage;
  const gateway = await startGateway({ ...site.config, listen: 0 }, { baseDir: site.dir, log() {} });
  onTestFinished(() => gateway.stop());
  site.port = Number(gateway.address.split(':').at(-1));
  const faults = (await stage.play(0, cases)).map((verdict) => verdict.fault);
  expect(faults.slice(0, 4)).toEqual([undefined, undefined, undefined, undefined]);
  expect(faults).toContain(fault);
});
