import { expect, test } from 'vitest';
import { START, step } from '../../src/front/request-steps.js';
import { refusal, SEND_AGAIN } from '../../src/sessions/refusals.js';
import { forSeeds } from '../support/world.js';

const LOST = refusal('session_lost', 'It is lost.');
const FORWARD = ['admission', { to: { id: 'w' } }];
const UNTIL_SENT = [['identified'], FORWARD];
const UNTIL_SETTLING = [...UNTIL_SENT, ['reply began'], ['reply needs', 'settling']];
const UNTIL_RELAYING = [...UNTIL_SETTLING, ['settled', null]];
const CALL = {
  ...{ isTracked: true, outlivesClient: false, namesSession: true, rerunLimit: 0, mayResend: false, wasSent: true },
  ...{ hasWholeRequest: true, isRepeatable: true, recordedStream: undefined, goesOnWithoutSession: () => false },
};

/** The name of an action, with the step that it sends to the router and how that step ends the request. */
function spell([name, value]) {
  if (name === 'tell router') return value[0] === 'finish' ? `finish ${value[1]}` : value[0];
  return name === 'answer refusal' ? `answer ${value.kind}` : name;
}

/** The actions that `events` give, after `before`. */
function actionsOf(before, events, facts) {
  let state = START;
  const take = (event) => {
    state = step(state, event, { ...CALL, ...facts });
    return state.actions.map(spell);
  };
  before.forEach(take);
  return events.flatMap(take).join(', ');
}

const FAILED = ['worker failed', 'ECONNRESET'];
const ABORTED = (ending) => `abort, finish ${ending}, clean up`;

test.each([
  [
    'a reply passes only once the router has settled it',
    [],
    [...UNTIL_RELAYING, ['over', 'done']],
    {},
    'reserve, forward, read head, settle, relay, finish done, clean up',
  ],
  ['a refusal waits until the router has recorded the ending', UNTIL_SETTLING, [['settled', LOST]], {}, 'finish done'],
  [
    'the refusal follows that record',
    [...UNTIL_SETTLING, ['settled', LOST]],
    [['finished']],
    {},
    'answer session_lost',
  ],
  [
    'a request that never left is admitted again',
    UNTIL_SENT,
    [['unsent', 'ECONNREFUSED'], FORWARD],
    {},
    'retry, forward',
  ],
  ["the gateway's own shortage is not held against the worker", UNTIL_SENT, [['unsent', 'EMFILE']], {}, 'withdraw'],
  [
    'a call whose worker dies is refused',
    UNTIL_SENT,
    [FAILED, ['finished']],
    {},
    'finish worker_dropped, answer worker_failed',
  ],
  ['with recovery it is sent again', UNTIL_SENT, [FAILED], { mayResend: true }, 'drop worker, forget try, retry'],
  [
    'but not if its body is gone',
    UNTIL_SENT,
    [FAILED],
    { mayResend: true, isRepeatable: false },
    'finish worker_dropped',
  ],
  [
    'a reply that has begun is broken off, after the record',
    UNTIL_RELAYING,
    [FAILED, ['finished']],
    { mayResend: true },
    `finish worker_dropped, ${ABORTED('worker_dropped')}`,
  ],
  ["a route's reruns run out", [...UNTIL_SENT, FAILED, FORWARD], [FAILED], { rerunLimit: 1 }, 'finish worker_dropped'],
  [
    'a call follows its session once, however often it is recalled',
    UNTIL_SENT,
    [
      ['cut', SEND_AGAIN],
      ['cut', SEND_AGAIN],
    ],
    { mayResend: true },
    'drop worker, forget try, retry',
  ],
  ['a call ends when its client leaves', UNTIL_SENT, [['client left']], {}, ABORTED('client_left')],
  [
    'a seed runs on without its client, and its reply is recorded',
    UNTIL_SENT,
    [['client left'], ['reply began'], ['reply needs', 'settling'], ['settled', null]],
    { outlivesClient: true },
    `read head, settle, ${ABORTED('unseen')}`,
  ],
  [
    'a recorded stream is read to its end after its client has left',
    UNTIL_RELAYING,
    [['client left'], ['stream passed', false]],
    { recordedStream: 'passing' },
    `await stream end, ${ABORTED('done')}`,
  ],
  [
    "a stream's early events wait for a check of the session",
    [...UNTIL_SENT, ['reply began']],
    [
      ['reply needs', 'early check'],
      ['settled', null],
    ],
    {},
    'check early, read body',
  ],
  [
    'a stopping gateway closes on a tracked call that has not left, so that its client resends it',
    UNTIL_SENT,
    [['stop']],
    { wasSent: false },
    `withdraw, ${ABORTED('gateway_stopped')}`,
  ],
  [
    'a stopping gateway does not say that nothing was sent while a request waits to be sent again',
    [...UNTIL_SENT, FAILED],
    [['stop'], ['finished']],
    { isTracked: false, rerunLimit: 1, wasSent: false },
    'drop worker, withdraw, finish gateway_stopped, answer worker_failed',
  ],
  [
    'a page load goes on without its lost session',
    [['identified']],
    [['admission', { refusal: LOST }]],
    { goesOnWithoutSession: () => true },
    'finish done, forget session, reserve',
  ],
  ['a reply to a request that is being refused is ignored', [...UNTIL_SENT, ['cut', LOST]], [['reply began']], {}, ''],
])('%s', (_, before, events, facts, actions) => {
  expect(actionsOf(before, events, facts)).toBe(actions);
});

test('whatever comes in whatever order, a client gets one reply at most, and a request ends once', () => {
  const events = [
    ...UNTIL_RELAYING,
    ...[
      ['admission', { refusal: LOST }],
      ['settled', LOST],
      ['settled', SEND_AGAIN],
      ['cut', LOST],
      ['cut', SEND_AGAIN],
    ],
    ...[['revoked', LOST], ['finished'], ['unsent', 'ECONNREFUSED'], FAILED, ['run failed', LOST], ['reply overdue']],
    ...[['reply needs', 'nothing'], ['client left'], ['stop'], ['over', 'done']],
  ];
  const replies = new Set();
  forSeeds(3000, ({ pick, chance, below }) => {
    const facts = { ...CALL, mayResend: chance(0.5), outlivesClient: chance(0.5), wasSent: chance(0.7) };
    const order = [...UNTIL_RELAYING.slice(0, below(6)), ...Array.from({ length: 12 }, () => pick(events))];
    const actions = actionsOf([], [...order, ['over', 'done']], facts).split(', ');
    const given = actions.filter((action) => action === 'relay' || action.startsWith('answer'));
    expect(given.length).toBeLessThan(2);
    expect(actions.indexOf('clean up')).toBe(actions.length - 1);
    replies.add(given[0]);
  });
  expect(replies).toEqual(new Set([undefined, 'relay', 'answer session_lost', 'answer worker_failed']));
});

test('a step changes neither the state nor the facts that it is given', () => {
  const state = Object.freeze({ ...START, phase: 'forwarding' });
  expect(step(state, FAILED, Object.freeze({ ...CALL, mayResend: true }))).toMatchObject({
    phase: 'admitting',
    resends: 1,
  });
});
