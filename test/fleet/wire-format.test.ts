import { expect, test } from 'vitest';
import { answerToWire, forwardingFromWire, stepFromWire, stepToWire } from '../../src/fleet/wire-format.js';

const asSent = (message) => JSON.parse(JSON.stringify(message));

// Every field that a released host may send, as it spells them.
const INTENT = {
  ...{
    role: 'seed',
    id: 'a',
    otherId: 'b',
    ambiguousPath: true,
    maybeIds: ['c'],
    firstSight: true,
    lastsAsStream: true,
  },
  ...{
    group: true,
    member: 7,
    pinned: true,
    reruns: true,
    visitor: true,
    beside: 'd',
    replaces: 'e',
    maybeShared: true,
  },
  ...{ endless: true, worker: 'f', key: 'g', call: 0, caller: 'h', takesParts: true, carried: '{}', cannotWait: true },
  ...{ placed: true, refused: { kind: 'too_large', message: 'i' } },
  journal: { method: 'POST', target: '/', fields: ['host', 'j'], body: '\xff', isSafe: true },
};
const OUTCOME = {
  ...{ succeeded: true, ids: ['a'], firstSight: true, carried: '{}', isEarly: true, replacesCookie: true },
  ...{ unfinished: true, turnedAway: true, reply: { status: 200, body: '\xff' } },
  saved: { status: 200, headers: [], body: '', caller: 'h' },
};

test.each([
  ['admit', INTENT],
  ['admit', { role: 'use' }],
  ['admit', { role: 'use', inner: { hashes: ['a'], closes: true }, learnsAs: 'inner_id', tellsLoss: true }],
  ['admit', { role: 'use', id: 'a', journal: 'skip' }],
  ['settle', OUTCOME],
  ['record', 'skip'],
])('a step (%s) is spelled between hosts as the releases spell it', (name, value) => {
  expect(asSent(stepToWire(stepFromWire([name, 1, value])))).toEqual([name, 1, value]);
});

test('so is an admission', () => {
  const forwarding = {
    to: { id: 'w' },
    takesParts: true,
    recovered: { count: 1, ids: [] },
    isRecorded: true,
    mayResend: true,
  };
  expect(asSent(answerToWire(['admission', 1, forwardingFromWire(forwarding)]))).toEqual(['admission', 1, forwarding]);
});

const BYTES = Buffer.from([0, 0xff, 10]);

test.each([
  ['a part of an upload', { upload: BYTES }],
  ['an event', { events: [['message', BYTES, 'id']], goesOn: true }],
  ['a piece of a stream', { status: 200, piece: [3, 'hash'] }],
  ['a long body', { status: 200, hashes: ['hash'] }],
  ['the cause of a gap', 'too_large'],
])('%s reaches a host of today as it is, and makes a released host give the journal up', (_, part) => {
  const sent = asSent(stepToWire(['record', 1, part]));
  expect([sent[2], stepFromWire(sent)[2]]).toEqual(['never', part]);
});

test('so does a request whose body follows it', () => {
  const recording = { request: { method: 'PUT', target: '/', fields: [], body: undefined } };
  const sent = asSent(stepToWire(['admit', 1, { role: 'use', placement: {}, recording }]));
  expect([sent[2].journal, stepFromWire(sent)[2].recording]).toEqual(['never', recording]);
});
