import { expect, test } from 'vitest';
import { FollowedCall } from '../../src/recovery/followed-call.js';
import * as summaries from '../../src/recovery/journal/summary.js';
import { Journals } from '../../src/recovery/journals.js';
import { Rebuilds } from '../../src/recovery/rebuilds.js';
import { JournalRecovery } from '../../src/recovery/recovery.js';
import { CallsInFlight } from '../../src/routing/calls-in-flight.js';
import * as classifying from '../../src/rules/classify.js';
import { plant } from '../support/faults.js';
import { sized } from '../support/long-form.js';
import { RecoverySimulation } from '../support/recovery-simulator.js';
import { simulate } from '../support/simulator.js';

const seeds = Number(process.env.SEEDS ?? sized(60, 300));
const run = () => simulate({ seeds, steps: 800, World: RecoverySimulation });

test("with recovery, an owner's state is exactly the calls that its client saw succeed", async () => {
  const crashes = ['start', 'call', 'reply', 'try', 'tried', 'avoid', 'over'].map((entry) => `crash at ${entry}`);
  crashes.push(...[1, 2].map((place) => `crash at write ${place} of a batch`));
  const losses = ['call_kills_workers', 'call_not_resent', 'call_resent'];
  const deaths = ['death during a rebuild', 'death during a move'];
  expect([...(await run())]).toEqual(
    expect.arrayContaining(['recovered', 'moved', 'full disk', ...crashes, ...losses, ...deaths]),
  );
}, 3_600_000);

/** Runs `change` on the session's journal after a method of `Journals`. */
function plantAfter(method, change) {
  plant(
    Journals.prototype,
    method,
    (real) =>
      function (entry, ...values) {
        const result = real.call(this, entry, ...values);
        if (this.peek(entry)) change(this.peek(entry), ...values);
        return result;
      },
  );
}

test.each([
  [
    'a front that leaves a GET with an event stream out of the journal',
    "owner's state",
    () =>
      plant(classifying, 'classify', (real) => (rules, route, intent, head) => ({
        ...real(rules, route, intent, head),
        leavesOutStream: head.method === 'GET',
      })),
  ],
  [
    'a replay that keeps the call which will be sent again',
    "owner's state",
    () => plant(summaries, 'callsToOmit', () => () => new Set()),
  ],
  [
    'a journal that stays after a failed write',
    /owner's state|never held/,
    () => plant(Journals.prototype, 'giveUp', () => () => {}),
  ],
  [
    'a resend that is never doubted',
    "owner's state",
    () => plant(JournalRecovery.prototype, 'lossBy', () => () => undefined),
  ],
  [
    'an owner that is trusted after it dropped a call',
    "owner's state",
    () =>
      plantAfter('append', (journal, { type }) => type === 'avoid' && Object.assign(journal, { spoiledBy: undefined })),
  ],
  [
    "a resend that overtakes the news of its first front's death",
    "owner's state",
    () => plant(CallsInFlight.prototype, 'afterOthers', () => (_session, _own, next) => next()),
  ],
  ['former owners that are forgotten', 'never held', () => plantAfter('append', (journal) => journal.held.splice(0))],
  [
    'deaths that are not counted',
    'three workers',
    () =>
      plant(
        FollowedCall.prototype,
        'onWorkerFailed',
        (real) =>
          function () {
            return real.call(this, 'recalled');
          },
      ),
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
            return real.call(this, entry) && this.journals.peek(entry).spoiledBy !== undefined;
          },
      ),
  ],
])('the simulator catches %s', async (_, promise, plantFault) => {
  plantFault();
  await expect(run()).rejects.toThrow(promise);
});
