import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { SessionRegistry } from '../../src/owners/registry.js';
import { deliverAnswers } from '../../src/routing/answers.js';
import { Load } from '../../src/sessions/worker.js';
import { Disk, QUIET } from '../support/world.js';

test('a tracked call still counts as broken if its client leaves while the gateway asks whether its worker is dead', () => {
  const worker = { id: 'w', name: 'w', address: { path: 'w' }, state: 'ready', load: new Load() };
  const registry = new SessionRegistry({
    ...new Disk().mount({}, () => {}),
    policy: parseConfig({ workers: { command: 'app {socket}' } }, '/').policy,
    workers: { get: () => worker, all: () => [worker], confirm: () => true, verify() {} },
    closer: { available: false },
    log: QUIET,
    now: () => 0,
  });
  const send = (intent, ...steps) => {
    const answers = [];
    const reservation = registry.reserve(
      { id: 'a', placement: {}, ...intent },
      { receive: (answer) => answers.push(answer) },
    );
    deliverAnswers();
    for (const step of steps) reservation.send(step);
    deliverAnswers();
    return answers[0][1];
  };
  send({ role: 'seed' }, ['settle', { succeeded: true, ids: [] }], ['finish', 'done', false]);
  const call = { role: 'use', signature: 1 };
  send(call, ['retry', 'ECONNRESET', true], ['withdraw', null], ['finish', 'client_left', false]);
  expect(send(call).refusal?.kind).toBe('session_lost');
});
