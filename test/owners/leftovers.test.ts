// An ID that starts on first sight, and comes back after its session is over.
import fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { hashId } from '../../src/sessions/ids.js';
import { Load } from '../../src/sessions/worker.js';
import { LineFile } from '../../src/system/line-file.js';
import { newSite } from '../support/sites.js';
import { Disk, QUIET } from '../support/world.js';

const DAY_MS = 24 * 60 * 60 * 1000;

/** A registry with workers of these names. The first is the emptiest, so that placement alone would always choose it. */
function world(names: string, { policy = {}, replace = undefined, ...context } = {}) {
  const disk = new Disk();
  const workers = new Map();
  const path = join(newSite().dir, 'leftovers');
  let nowMs = 0;
  let registry: SessionRegistry;
  const add = (id) => {
    const load = Object.assign(new Load(), { copies: 10 * workers.size });
    workers.set(id, { id, name: id, address: { path: id }, state: 'ready', load });
  };
  const boot = () => {
    registry = new SessionRegistry({
      ...disk.mount({}, () => {}),
      leftoverFile: new LineFile(path),
      policy: { ...parseConfig({ workers: { command: 'app {socket}' } }, '/').policy, ...policy },
      workers: { get: (id) => workers.get(id), all: () => workers.values(), confirm: () => true, verify() {}, replace },
      closer: { available: false },
      log: QUIET,
      now: () => nowMs,
      ...context,
    });
    registry.adopt();
  };
  const pass = (ms) => {
    nowMs += ms;
    for (let turn = 0; turn < 3; turn++) registry.tick();
    deliverAnswers();
  };
  /** Gives what the request has got so far: a worker's name, or a refusal's message. */
  const send = (id = 'ann', role = 'use', steps = [['settle', { succeeded: true, ids: [] }]]) => {
    const answers = [];
    const intent = { role, id, firstSight: true, placement: {} };
    const reservation = registry.reserve(intent, { receive: (answer) => answers.push(answer) });
    deliverAnswers();
    if (answers.length > 0) for (const step of [...steps, ['finish', 'done', false]]) reservation.send(step);
    return () => answers[0]?.[1].to?.id ?? answers[0]?.[1].refusal.message;
  };
  /** One session of the ID, which expires and is forgotten. Gives its worker. */
  const live = (id = 'ann') => {
    const owner = send(id)();
    for (let days = 0; days < 2; days++) pass(2 * DAY_MS);
    return owner;
  };
  for (const name of names) add(name);
  boot();
  return { workers, path, add, boot, pass, send, live, registry: () => registry };
}

test('an ID goes to each worker once, and then stays where its last session ended, also under the next gateway', () => {
  const { live, boot } = world('abc');
  const owners = [live(), live()];
  boot();
  owners.push(live(), live());
  boot();
  expect([...owners, live(), live('bob')].join('')).toBe('abccca');
});

test.each([
  ['is released by hand', (registry) => registry.release(hashId('ann'), false, () => {})],
  ['is fenced by hand', (registry) => registry.release(hashId('ann'), true, () => {})],
  ['is lost while its worker lives', (registry) => registry.lose(hashId('ann'), 'call_resent')],
])('an ID keeps away from the worker on which its session %s', (_, end) => {
  const { send, pass, registry } = world('ab');
  send();
  end(registry());
  pass(2 * DAY_MS);
  expect(send()()).toBe('b');
});

test.each([
  [undefined, 'a'],
  ['status 500', 'b'],
])("after the app's close has ended with the failure %s, the ID goes to %s", (failure, next) => {
  const { live } = world('ab', { closer: { available: true, close: (_to, _id, _values, done) => done(failure) } });
  expect([live(), live()]).toEqual(['a', next]);
});

test('a session leaves nothing if its client has closed it, or if its first request was never sent', () => {
  const { send, pass, live } = world('ab');
  send();
  send('ann', 'close');
  send('bob', 'use', [['withdraw', null]]);
  pass(DAY_MS);
  expect([live(), live('bob')]).toEqual(['a', 'a']);
});

test('an ID whose only holders are out of date waits for one of them to be replaced, and no second one is', () => {
  const replaced = [];
  const { workers, add, live, send, pass } = world('abc', { replace: (id) => replaced.push(id) > 0 });
  expect([live(), live(), live()]).toEqual(['a', 'b', 'c']);
  workers.delete('c');
  const requests = [send(), send()];
  expect([replaced, requests[0]()]).toEqual([['a'], undefined]);
  add('d');
  pass(1);
  expect(requests.map((got) => got())).toEqual(['d', 'd']);
});

test('in a fleet no holder is known to be up to date, and the ID is refused if none can be replaced', () => {
  const { live } = world('a', { isInFleet: true });
  expect([live(), live()]).toEqual(['a', expect.stringContaining('holds state of an earlier session')]);
});

test('memory and the file stay bounded, and a file that is cut short or gone is written anew', () => {
  const { live, boot, path } = world('ab', { policy: { pastSessionLimit: 10 } });
  for (let user = 0; user < 1200; user++) live(`user ${user}`);
  expect(fs.readFileSync(path, 'utf8').split('\n').length).toBeLessThan(1021);
  fs.appendFileSync(path, 'cut sh');
  boot();
  live('ann');
  boot();
  fs.rmSync(path);
  live('bob');
  boot();
  expect(['ann', 'bob', 'user 1199', 'user 0'].map((id) => live(id))).toEqual(['b', 'b', 'b', 'a']);
});

test('a file that has vanished is restored for the next gateway, though no session has ended since', () => {
  const { live, boot, path, registry } = world('ab');
  live();
  fs.rmSync(path);
  registry().restoreLeftovers();
  boot();
  expect(live()).toBe('b');
});
