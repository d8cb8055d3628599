import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { rulesFor } from '../../src/advice/suggest.js';
import { LinkFinder } from '../../src/watcher/links.js';
import { Sampler } from '../../src/watcher/sample.js';

function watch() {
  const finder = new LinkFinder(() => {});
  const see = (route, reply = {}, body = undefined) => {
    const [method, target] = route.split(' ');
    const request = { method, target, fields: [], body: JSON.stringify(body) ?? '' };
    finder.add({ isRepeat: false, isUnmatched: true, request, reply: { fields: [], body: JSON.stringify(reply) } });
  };
  return { finder, see, rules: () => rulesFor([...finder.links.values()]) };
}

test('a flood of unique values and routes fills no table past its bound, and no value is kept as it is', () => {
  const { finder, see } = watch();
  const ids = Array.from({ length: 25_000 }, () => randomUUID());
  for (const id of ids) see('POST /flood', { id });
  const word = (number) => number.toString(26).replace(/\d/g, (digit) => 'qrstuvwxyz'[digit]);
  for (const [index, id] of ids.slice(-500).entries()) see(`GET /${word(index)}/${id}`);
  expect([finder.rememberedValues, finder.links.size]).toEqual([20_000, 64]);
  expect(JSON.stringify([...finder.links])).not.toMatch(/[0-9a-f]{8}-/);
});

test('a busy route is sampled only in part, and leaves room for a quiet one', () => {
  const samples = [];
  const sampler = new Sampler((sample) => samples.push(sample));
  const exchange = (target, body) => sampler.begin({ method: 'POST', target, fields: [] }, true, body)?.close();
  exchange('/upload', Buffer.alloc(1 << 20));
  for (let count = 0; count < 10_000; count++) exchange(`/busy/${count}`);
  exchange('/quiet');
  expect(samples.length).toBeLessThan(5000);
  expect([samples[0].request.body, samples.at(-1).request.target]).toEqual([null, '/quiet']);
});

test('a short ID makes a link only with its second value, and not where a number matches by chance', () => {
  const { see, rules } = watch();
  for (const id of [1, 2]) {
    see('POST /rooms', { id });
    see(`GET /list?limit=${id}`);
    expect(rules()).toEqual({});
    see(`DELETE /rooms/${id}`);
  }
  expect(rules()).toEqual({
    id: [{ path: '/rooms/{id}/*', pattern: '^(\\d+)$' }],
    routes: [
      { match: 'DELETE /rooms/{id}', role: 'end' },
      { match: 'POST /rooms', role: 'seed', id: [], learn: [{ json: 'id' }] },
    ],
  });
});

test("IDs that clients choose start on first sight, if their name is a session's", () => {
  const { see, rules } = watch();
  for (const name of ['ann', 'bob', 'ann', 'bob']) see('POST /chat', {}, { session_id: name, user: name });
  expect(rules()).toEqual({ id: [{ json: 'session_id', first_sight: 'seed' }] });
});

test("a route that gives out an ID inside another ID's session is no seed", () => {
  const { see, rules } = watch();
  const [game, player] = [randomUUID(), randomUUID()];
  see('POST /games', { id: game });
  see(`POST /games/${game}/players`, { links: { self: `https://site.test/players/${player}.json` } });
  see(`GET /players/${player}.json`);
  const [, { match, role, learn }] = rules().routes;
  expect([match, role, rules().id[1].path]).toEqual(['POST /games/*/players', undefined, '/players/{id}.json/*']);
  expect(new RegExp(learn[0].pattern).exec(`/players/${player}.json`)[1]).toBe(player);
});

test('IDs in a listing, and numbers that a read gave out, make no link', () => {
  const { see, rules } = watch();
  for (const id of [1, 2, 3]) {
    const row = randomUUID();
    see(`GET /table?page=${id}`, { rows: [{ id: row }], view: { id } });
    see(`GET /table/${row}.json`);
    see('POST /rpc', {}, { jsonrpc: '2.0', id });
  }
  expect(rules()).toEqual({});
});

test('a route that is called close ends its session', () => {
  const { see, rules } = watch();
  const id = randomUUID();
  see('POST /envs/', { id });
  see(`POST /envs/${id}/close/`);
  expect(rules().routes).toContainEqual({ match: 'POST /envs/{id}/close/', role: 'end' });
});
