import { expect, test } from 'vitest';
import * as summaries from '../../src/journal/summary.js';
import { Journaling } from '../../src/owners/journaling.js';
import { Rebuilds } from '../../src/owners/rebuilds.js';
import { plant } from '../support/faults.js';
import { RecoverySimulation } from '../support/recovery-simulator.js';
import { simulate } from '../support/simulator.js';

const run = () => simulate({ seeds: Number(process.env.SEEDS ?? 600), steps: 800, World: RecoverySimulation });

test("with recovery, an owner's state is exactly the calls that its client saw succeed", () => {
  const crashes = ['start', 'call', 'reply', 'try', 'tried', 'avoid', 'over'].map((entry) => `crash at ${entry}`);
  const losses = ['call_kills_workers', 'call_not_resent', 'call_resent'];
  const deaths = ['death during a rebuild', 'death during a move'];
  expect([...run()]).toEqual(
    expect.arrayContaining(['recovered', 'moved', 'full disk', ...crashes, ...losses, ...deaths]),
  );
}, 3_600_000);

/** Runs `change` on the session's journal after a method of `Journaling`. */
function plantAfter(method, change) {
  plant(
    Journaling.prototype,
    method,
    (real) =>
      function (entry, ...values) {
        const result = real.call(this, entry, ...values);
        if (typeof entry.journal === 'object') change(entry.journal);
        return result;
      },
  );
}

test.each([
  [
    'a replay that keeps the call which will be sent again',
    "owner's state",
    () => plant(summaries, 'callsToOmit', () => () => new Set()),
  ],
  [
    'a journal that stays after a failed write',
    "owner's state",
    () => plant(Journaling.prototype, 'drop', () => () => {}),
  ],
  [
    'a resend that is never doubted',
    "owner's state",
    () => plant(Journaling.prototype, 'lossBy', () => () => undefined),
  ],
  [
    'an owner that is trusted after it dropped a call',
    "owner's state",
    () => plantAfter('onWorkerFailed', (journal) => Object.assign(journal, { spoiledBy: undefined })),
  ],
  ['former owners that are forgotten', 'never held', () => plantAfter('append', (journal) => journal.held.splice(0))],
  [
    'deaths that are not counted',
    'three workers',
    () => plantAfter('begin', ({ open }) => open.map((call) => Object.assign(call, { deaths: 0 }))),
  ],
  [
    'no rebuild for a dead owner',
    'loses no session',
    () =>
      plant(
        Rebuilds.prototype,
        'isNeeded',
        (real) =>
          function (entry) {
            return real.call(this, entry) && entry.journal.spoiledBy !== undefined;
          },
      ),
  ],
])('the simulator catches %s', (_, promise, plantFault) => {
  plantFault();
  expect(run).toThrow(promise);
});
