import { expect, test } from 'vitest';
import { sharedImport, startImport } from './importer.js';

const [SEED, OTHER_SEED] = ['a1'.repeat(32), 'b2'.repeat(32)];
const GENERATORS = { atImport: 'from generators import *', atStartup: 'start()' };
const importer = sharedImport(GENERATORS);
const draw = async (seed, code) => (await importer().fork({ seed })).run(code);
const namesWithEqualValues = (one, other) => Object.keys(one).filter((name) => one[name] === other[name]);

test.each([
  ['no seed', null, null],
  ['different seeds', SEED, OTHER_SEED],
])('with %s, unseeded generators differ between workers, and seeded ones do not', async (_name, ...seeds) => {
  const [one, other] = await Promise.all(seeds.map((seed) => draw(seed, '[draw(UNSEEDED), draw(SEEDED)]')));
  expect(namesWithEqualValues(one[0], other[0])).toEqual([]);
  expect(one[1]).toEqual(other[1]);
});

test('one seed gives the same values after any number of probes, and after a fresh import', async () => {
  const code = '[draw(UNSEEDED), draw(UNSEEDED)]';
  const expected = await draw(SEED, code);
  expect(namesWithEqualValues(...expected)).toEqual(['drawn by lifespan']);
  const worker = await startImport(GENERATORS).fork({ seed: SEED });
  await worker.probe('draw(UNSEEDED)');
  expect([await worker.run('draw(UNSEEDED)'), await worker.run('draw(UNSEEDED)')]).toEqual(expected);
});

test("a worker's children draw from its seed, each in its own way", async () => {
  const code = '[*draw_in_child(), *draw_in_child(), random.random(), uuid4()]';
  const values = await draw(SEED, code);
  expect(new Set(values).size).toBe(8);
  expect(await draw(SEED, code)).toEqual(values);
});

test('secrets do not come from the seed, and the seed is in no environment or log', async () => {
  const code = 'import secrets\n[secrets.token_hex(), os.urandom(16).hex(), dict(os.environ)]';
  const worker = await importer().fork({ seed: SEED });
  const [one, other] = [await worker.run(code), await draw(SEED, code)];
  expect(namesWithEqualValues(one, other)).toEqual([]);
  expect(JSON.stringify(one) + worker.log() + importer().read('import.log')).not.toContain(SEED);
});

test('global generators that the import seeded keep their state', async () => {
  const atImport = `
import random, numpy as np
both = lambda: [random.random(), np.random.rand()]
random.seed(5); np.random.seed(5); expected = both()
random.seed(5); np.random.seed(5)`;
  const seeded = startImport({ atImport });
  for (const seed of [null, SEED]) expect(await (await seeded.fork({ seed })).run('both() == expected')).toBe(true);
});

test('NumPy follows the seed when it is first imported after the fork, by a probe or by the session', async () => {
  const bare = startImport();
  const code = 'import numpy as np\n[np.random.rand(), np.random.default_rng().random()]';
  const [plain, probed] = [await bare.fork({ seed: SEED }), await bare.fork({ seed: SEED })];
  await probed.probe(code);
  expect(await probed.run(code)).toEqual(await plain.run(code));
});
