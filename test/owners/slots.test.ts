import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { Call } from '../../src/owners/call.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { SlotFile } from '../../src/owners/slot-file.js';
import { Slots } from '../../src/owners/slots.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { hashId } from '../../src/sessions/ids.js';
import { Load } from '../../src/sessions/worker.js';
import { newSite } from '../support/sites.js';
import { Disk, QUIET } from '../support/world.js';

test('the marks and clears of one turn take one write, and the next gateway finds what is left of them', () => {
  const file = new SlotFile(`${newSite().dir}/in-flight`);
  const turnEnds = [];
  const slots = new Slots(file, (task) => turnEnds.push(task));
  const leftOver = () => new Slots(file, () => {}).leftOver();
  const hashes = Array.from({ length: 1100 }, (_, index) => hashId(`${index}`));
  const taken = hashes.map((hash) => slots.gather(hash));
  expect(leftOver()).toEqual([]);
  turnEnds.pop()();
  expect(leftOver()).toEqual(hashes);

  // A burst must not leave later calls scattered over many pages.
  for (const slot of taken.slice(1)) slots.clear(slot);
  turnEnds.pop()();
  const write = file.write.bind(file);
  let writes = 0;
  file.write = (...values) => ++writes && write(...values);
  slots.clear(taken[0]);
  for (const hash of hashes.slice(500, 540)) slots.gather(hash);
  turnEnds.pop()();
  expect([writes, turnEnds, leftOver()]).toEqual([1, [], hashes.slice(500, 540)]);
  file.close();
});

test('a mark that was written at once is cleared at once, and a gathered one with its turn', () => {
  const file = new SlotFile(`${newSite().dir}/in-flight`);
  const slots = new Slots(file, () => {});
  const leftOver = () => new Slots(file, () => {}).leftOver();
  const [gathered, urgent] = [new Call(slots), new Call(slots)];
  gathered.gatherMark(hashId('gathered'));
  urgent.mark(hashId('urgent'));
  gathered.clearMark();
  expect(leftOver()).toEqual([hashId('gathered'), hashId('urgent')]);
  urgent.clearMark();
  expect(leftOver()).toEqual([]);
  file.close();
});

function registryWithSession() {
  const worker = { id: 'w', name: 'w', address: { path: 'w' }, state: 'ready', load: new Load() };
  const [disk, turnEnds] = [new Disk(), []];
  const registry = new SessionRegistry({
    ...disk.mount({ turnEnds }, () => {}),
    policy: parseConfig({ workers: { command: 'app {socket}' } }, '/').policy,
    workers: { get: () => worker, all: () => [worker], confirm: () => true },
    closer: { available: false },
    log: QUIET,
    now: () => 0,
  });
  const reserve = (intent, ...steps) => {
    const answers = [];
    const requester = { receive: (answer) => answers.push(answer[1]) };
    const reservation = registry.reserve({ id: 'a', placement: {}, ...intent }, requester);
    for (const step of steps) reservation.send(step);
    deliverAnswers();
    return answers;
  };
  const complete = (role) => reserve({ role }, ['settle', { succeeded: true, ids: [] }], ['finish', 'done', false]);
  complete('seed');
  const answers = reserve({ role: 'use', signature: 1 });
  expect(answers).toEqual([]);
  const endTurn = () => {
    turnEnds.pop()();
    deliverAnswers();
    return answers;
  };
  return { disk, worker, complete, endTurn };
}

test('a tracked call is admitted only once its mark is written', () => {
  const { disk, worker, endTurn } = registryWithSession();
  expect([endTurn(), disk.marks]).toMatchObject([[{ to: worker }], [hashId('a')]]);
});

test('a call whose mark cannot be written is refused, and holds nothing', () => {
  const { disk, worker, endTurn } = registryWithSession();
  Object.assign(disk, { full: true, copiesOnWrite: true });
  expect([endTurn(), worker.load.inFlight]).toMatchObject([[{ refusal: { kind: 'unavailable' } }], 0]);
});

test('a call is not sent to a session that was closed while it waited for its mark', () => {
  const { complete, endTurn } = registryWithSession();
  complete('close');
  expect(endTurn()).toMatchObject([{ refusal: { kind: 'session_lost' } }]);
});
