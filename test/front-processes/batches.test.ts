import { expect, test } from 'vitest';
import { BatchReader, BatchWriter } from '../../src/front-processes/batches.js';
import { forSeeds } from '../support/world.js';

const workers = Array.from({ length: 5000 }, (_, index) => ({ id: `${index}`, name: 'w', address: { port: index } }));
const call = { role: 'use', id: 'a', signature: 1, placement: {} };
const success = { succeeded: true, ids: [] };

/** Each is a short form, or differs from one in a single field. */
const MESSAGES = [
  ...[
    {},
    { signature: 0 },
    { signature: 2 ** 30 - 1 },
    { signature: undefined },
    { signature: undefined, firstSight: true },
    ...['', 'é', '\ud800', 'x'.repeat(255), 'x'.repeat(256), undefined].map((id) => ({ id })),
    { id: undefined, key: 'k' },
    { role: 'end' },
    { laterField: 0 },
    ...[{ visitor: true }, { visitor: true, worker: 'w' }, { pinned: true }].map((placement) => ({ placement })),
  ].map((change) => ['admit', { ...call, ...change }]),
  ...[{}, { succeeded: false, unfinished: true }, { ids: ['b'] }, { isEarly: true }].map((change) => [
    'settle',
    { ...success, ...change },
  ]),
  ['admission', { to: workers[0] }],
  ['admission', { to: workers[1] }],
  ['admission', { to: { ...workers[0], address: { path: 'other' } } }],
  ['admission', { to: workers[0], takesParts: true }],
  ['admission', { refusal: { kind: 'unavailable' } }],
  ['settled', null],
  ['settled', { kind: 'session_lost' }],
  ['finish', 'done', false],
  ['finish', 'done', true],
  ['finish', 'unseen', false],
];

function pipe(longForm) {
  const read = [];
  return { read, writer: new BatchWriter(longForm), reader: new BatchReader(longForm, (each) => read.push(each)) };
}

test.each(['json', 'v8'])('with %s, every message arrives as it was sent, wherever the bytes are cut', (longForm) => {
  forSeeds(50, ({ pick, below }) => {
    const { read, writer, reader } = pipe(longForm);
    const numbered = () => pick(MESSAGES).toSpliced(1, 0, pick([1, 2 ** 40]));
    const batches = Array.from({ length: 5 }, () => Array.from({ length: 1 + below(20) }, numbered));
    const bytes = Buffer.concat(batches.map((batch) => writer.write(batch)));
    for (let at = 0, end = 0; at < bytes.length; at = end) {
      end += 1 + below(pick([3, 300, 3000]));
      reader.push(bytes.subarray(at, end));
    }
    expect(read).toEqual(batches.flat());
  });
});

test('an admission names the right worker after more have come and gone than are remembered', () => {
  const { read, writer, reader } = pipe('json');
  const batch = workers.flatMap((to) => [to, workers[0], to]).map((to) => ['admission', 1, { to }]);
  reader.push(writer.write(batch));
  expect(read.map(([, , { to }]) => to.id).join()).toBe(batch.map(([, , { to }]) => to.id).join());
});

test('the five messages of an ordinary call take under 100 bytes', () => {
  const { writer } = pipe('json');
  const admission = ['admission', 1, { to: workers[0] }];
  writer.write([admission]);
  const settle = ['settle', 1, { ...success, turnedAway: false, saved: undefined }];
  const admit = ['admit', 1, { ...call, id: 'x'.repeat(36) }];
  const batch = [admit, admission, settle, ['settled', 1, null], ['finish', 1, 'done', false]];
  expect(writer.write(batch).length).toBeLessThan(100);
});
