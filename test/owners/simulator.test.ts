import fs from 'node:fs';
import { expect, test } from 'vitest';
import { Entry } from '../../src/owners/entry.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { RunningRequest } from '../../src/owners/running-request.js';
import * as settling from '../../src/owners/settle.js';
import { Table } from '../../src/owners/table.js';
import { CALL_TRANSITIONS } from '../../src/sessions/call-states.js';
import * as lifecycle from '../../src/sessions/lifecycle.js';
import { STATES, step, TRANSITIONS } from '../../src/sessions/lifecycle.js';
import * as placement from '../../src/sessions/placement.js';
import { REFUSALS } from '../../src/sessions/refusals.js';
import { plant } from '../support/faults.js';
import { sized } from '../support/long-form.js';
import { simulate } from '../support/simulator.js';
import { ROOT } from '../support/site.js';

const seeds = Number(process.env.SEEDS ?? sized(400, 2000));

test('the promise holds through many interleavings', async () => {
  const seen = await simulate({ seeds });
  const refusals = [
    'session_lost',
    'session_expired',
    'session_closed',
    'session_owned',
    'owner_gone',
    'no_capacity',
    'unavailable',
  ];
  const faults = [
    'crash',
    ...[1, 2, 3].map((place) => `crash at write ${place} of a batch`),
    'failed read',
    'several broken calls',
    'release under a call',
    'passed after expiry',
    'withheld after another process answered',
    "withheld after its client's close",
  ];
  expect([...seen]).toEqual(expect.arrayContaining(['to', 'saved', ...faults, ...refusals]));
});

/** Spoils the store or the slots of each gateway that the simulator starts. */
const plantInContext = (spoil) =>
  plant(
    SessionRegistry.prototype,
    'adopt',
    (real) =>
      function () {
        spoil(this.parts.context);
        real.call(this);
      },
  );

test.each([
  [
    'a fence that lets a seed by',
    'past a fence',
    () =>
      plant(
        lifecycle,
        'verdict',
        (real) => (session, asking, policy) =>
          session.state === 'fenced' && asking === 'seed' ? 'owner' : real(session, asking, policy),
      ),
  ],
  [
    'a further name kept only in memory',
    'recorded first',
    () =>
      plantInContext(({ store }) => {
        const { create, replace } = store;
        store.replace = (name, file) => file.alias_of || replace(name, file);
        store.create = (name, file) => file.alias_of || create(name, file);
      }),
  ],
  [
    'a seat that is never given back',
    /return to zero|no cap is passed/,
    () =>
      plant(
        RunningRequest.prototype,
        'replied',
        (real) =>
          function (isWithheld) {
            const { reserved } = this.worker.load;
            real.call(this, isWithheld);
            this.worker.load.reserved = reserved;
          },
      ),
  ],
  [
    'calls in flight forgotten at a restart',
    /interrupted|freed/,
    () => plantInContext(({ slots }) => Object.assign(slots, { leftOver: () => [] })),
  ],
  [
    'a call that is sent before its mark is written',
    'interrupted',
    () =>
      plantInContext(({ slots }) =>
        Object.assign(slots, { afterWrite: (listener) => listener.onMarksWritten(undefined) }),
      ),
  ],
  [
    'a call sent to the least busy worker',
    'other than its owner',
    () =>
      plant(
        placement,
        'chooseWorker',
        (real) => (view, intent, decision) =>
          real(view, intent, intent.role === 'use' ? { action: 'place', by: 'load' } : decision),
      ),
  ],
  [
    "the app's close sent under a running call",
    'damaged',
    () => plant(Entry.prototype, 'hasFiniteRequest', () => () => false),
  ],
  ['a release that lets running calls go on', 'damaged', () => plant(RunningRequest.prototype, 'cut', () => () => {})],
  [
    'a reply that is not checked',
    'damaged',
    () =>
      plant(settling, 'settle', (real) => (...values) => {
        const problem = real(...values);
        return problem?.kind === 'session_lost' ? undefined : problem;
      }),
  ],
  [
    'only the last broken call remembered',
    'applied again',
    () =>
      plant(
        Table.prototype,
        'rewrite',
        (real) =>
          function (entry, saved) {
            entry.brokenCalls = entry.brokenCalls?.slice(-1);
            real.call(this, entry, saved);
          },
      ),
  ],
  [
    'a failed read taken for no file',
    'saved reply',
    () =>
      plantInContext(({ store }) => {
        const { read } = store;
        store.read = (name) => {
          try {
            return read(name);
          } catch {
            return undefined;
          }
        };
      }),
  ],
])('the simulator catches %s', async (_, promise, plantFault) => {
  plantFault();
  await expect(simulate({ seeds })).rejects.toThrow(promise);
});

test('an event that a state does not take leaves the session alone', () => {
  const fenced = step(undefined, { type: 'close', owner: 'w' }, 1);
  expect(step(fenced, { type: 'seed', owner: 'other' }, 2)).toBe(fenced);
  expect(step(fenced, { type: 'close', owner: 'other' }, 2)).toBe(fenced);
});

test("the manual's diagram is the table of transitions, and it lists every refusal", () => {
  const page = fs.readFileSync(`${ROOT}/docs/guarantees.md`, 'utf8');
  const node = (state) => (state === 'none' ? '[*]' : state);
  const edges = ['none', ...STATES].flatMap((from) =>
    Object.entries(TRANSITIONS[from]).map(([event, to]) => `${node(from)} --> ${node(to)}: ${event}`),
  );
  expect(page.match(/\S+ --> .*/g)).toEqual(edges);
  for (const [kind, { status }] of Object.entries(REFUSALS)) expect(page).toContain(`| ${status} | \`${kind}\``);
});

test("the architecture's diagram of a call is the table of its states", () => {
  const edges = Object.entries(CALL_TRANSITIONS).flatMap(([from, row]) =>
    Object.entries(row).map(([event, to]) => `${from} --> ${to}: ${event}`),
  );
  expect(fs.readFileSync(`${ROOT}/docs/architecture.md`, 'utf8').match(/\w+ --> \w+: .*/g)).toEqual(edges);
});
