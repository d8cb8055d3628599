import { expect, test } from 'vitest';
import { BrokenJournal, bytesOf, entriesIn } from '../../src/recovery/journal/entries.js';
import { digestOf } from '../../src/recovery/journal/summary.js';
import { forSeeds } from '../support/world.js';

const BODY = Buffer.from([0, 10, 0xff, 10]);
const request = (body) => ({ method: 'POST', target: '/', fields: [], body });
const ENTRIES = [
  { type: 'start', version: 2, acquiredAtMs: 1, worker: 'w' },
  { type: 'call', call: 1, atMs: 1, worker: 'w', request: request(BODY) },
  { type: 'reply', call: 1, atMs: 1, reply: { status: 200, body: Buffer.alloc(0) } },
  { type: 'call', call: 2, atMs: 1, worker: 'w', request: request(undefined) },
  { type: 'upload', call: 2, upload: BODY },
  {
    type: 'reply',
    call: 2,
    atMs: 1,
    reply: {
      events: [
        ['message', BODY, '7'],
        ['other', Buffer.from('é')],
      ],
    },
  },
];
const FILE = Buffer.concat(ENTRIES.map(bytesOf));

test('a journal gives back its whole entries however it is read in pieces, and wherever a crash has torn it', () => {
  forSeeds(500, ({ below, chance }) => {
    const torn = FILE.subarray(0, chance(0.2) ? FILE.length : below(FILE.length));
    const pieces = [];
    for (let at = 0; at < torn.length; at += pieces.at(-1).length) pieces.push(torn.subarray(at, at + 1 + below(40)));
    let wholeBytes = torn.length;
    const read = [
      ...entriesIn(pieces, (bytes) => {
        wholeBytes = bytes;
      }),
    ];
    const lengthOf = (count) => Buffer.concat(ENTRIES.slice(0, count).map(bytesOf)).length;
    expect([read, wholeBytes]).toEqual([ENTRIES.slice(0, read.length), lengthOf(read.length)]);
    expect(read.length === ENTRIES.length || lengthOf(read.length + 1) > torn.length).toBe(true);
  });
});

test('a body takes as many bytes as it has', () => {
  const zeros = Buffer.alloc(3_000_000);
  expect(bytesOf({ type: 'upload', call: 1, upload: zeros }).length).toBeLessThan(zeros.length + 100);
});

test('a journal of the first version has its bodies as strings, and can go on in the second', () => {
  const old = [
    { ...ENTRIES[0], version: 1 },
    { ...ENTRIES[1], request: request(BODY.toString('latin1')) },
    { type: 'message', call: 1, atMs: 1, message: ['text', 'é'] },
    { type: 'message', call: 1, atMs: 1, message: ['binary', 'é'] },
  ];
  const file = Buffer.concat([
    Buffer.from(old.map((entry) => `${JSON.stringify(entry)}\n`).join('')),
    ...ENTRIES.slice(3).map(bytesOf),
  ]);
  const [, call, text, binary, ...rest] = entriesIn([file]);
  expect([call, text.message[1], binary.message[1], rest]).toEqual([
    ENTRIES[1],
    Buffer.from('é'),
    Buffer.from([0xe9]),
    ENTRIES.slice(3),
  ]);
});

test.each([
  ['is from a later release', [{ ...ENTRIES[0], version: 3 }]],
  ['has lost its start', ENTRIES.slice(1)],
  ['lacks call 1', [ENTRIES[0], ENTRIES[3]]],
])('a journal that %s is refused', (message, entries) => {
  const read = () => [...entriesIn(entries.map(bytesOf))];
  expect(read).toThrow(BrokenJournal);
  expect(read).toThrow(message);
});

test('two tries of a JSON-RPC call look the same, though their client numbers each anew', () => {
  const digest = (json) => {
    const body = Buffer.from(JSON.stringify(json));
    return digestOf({ method: 'POST', target: '/mcp', fields: ['content-length', `${body.length}`], body });
  };
  const call = (id, count) => ({ jsonrpc: '2.0', id, method: 'add', params: { count, _meta: { progressToken: id } } });
  expect(digest(call(9, 1))).toBe(digest(call(10, 1)));
  expect(digest(call(9, 1))).not.toBe(digest(call(9, 2)));
  const answer = (id) => ({ jsonrpc: '2.0', id, result: {} });
  expect(digest(answer(1))).not.toBe(digest(answer(2)));
  expect(digest({ id: 1, method: 'add' })).not.toBe(digest({ id: 2, method: 'add' }));
});
