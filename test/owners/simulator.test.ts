import fs from 'node:fs';
import { expect, test } from 'vitest';
import { STATES, step, TRANSITIONS } from '../../src/sessions/lifecycle.js';
import { REFUSALS } from '../../src/sessions/refusals.js';
import { buildWithFault } from '../support/faults.js';
import { loadBuild, simulate } from '../support/simulator.js';
import { ROOT } from '../support/site.js';

const seeds = Number(process.env.SEEDS ?? 4000);

test('the promise holds through thousands of interleavings', async () => {
  const seen = simulate(await loadBuild(`${ROOT}/dist`), { seeds });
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
    'failed read',
    'several broken calls',
    'release under a call',
    'passed after expiry',
    'withheld after another process answered',
    "withheld after its client's close",
  ];
  expect([...seen]).toEqual(expect.arrayContaining(['to', 'saved', ...faults, ...refusals]));
});

test.each([
  [
    'a fence that lets a seed by',
    'sessions/lifecycle.js',
    "fenced: { seed: 'session_closed'",
    "fenced: { seed: 'owner'",
    'past a fence',
  ],
  [
    'a further name kept only in memory',
    'owners/table.js',
    'this.#context.store.create(name.hash,',
    'void (name.hash,',
    'recorded first',
  ],
  [
    'a reservation that is never returned',
    'owners/ticket.js',
    'this.worker.load.reserved--',
    'void 0',
    'return to zero',
  ],
  ['calls in flight forgotten at a restart', 'owners/ledger.js', 'slots.leftOver()', '[]', /interrupted|freed/],
  [
    'a call sent to the least busy worker',
    'owners/admit.js',
    'session, owner) : send(ticket, owner,',
    'session, owner) : send(ticket, placeRequest(workers.all()),',
    'other than its owner',
  ],
  ["the app's close sent under a running call", 'owners/reaper.js', '&& entry.hasFiniteRequest', '&& false', 'damaged'],
  [
    'a release that lets running calls go on',
    'owners/ticket.js',
    'cut(problem) {',
    'cut(problem) { return;',
    'damaged',
  ],
  ['a reply that is not checked', 'owners/settle.js', 'if (damage)', 'if (false)', 'damaged'],
  ['only the last broken call remembered', 'owners/ticket.js', '[...broken, call]', '[call]', 'applied again'],
  [
    'a failed read taken for no file',
    'owners/table.js',
    'return store.read(hash, starting);',
    'try { return store.read(hash, starting); } catch { return undefined; }',
    'saved reply',
  ],
])('the simulator catches %s', async (_, file, right, wrong, promise) => {
  const build = await buildWithFault(file, right, wrong);
  expect(() => simulate(build, { seeds })).toThrow(promise);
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
