import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { keysThatRename } from '../../src/config/naming.js';
import { presetNames } from '../../src/config/preset-files.js';

const rulesOf = (sessions) => parseConfig({ workers: { addresses: [9001] }, sessions }).rules;
const [A, B] = [{ header: 'a' }, { query: 'b' }];
const JOBS = { match: '/jobs/{id}/*' };
const routes = (...list) => ({ routes: list });

test.each([
  ['a renamed source', { id: A }, { id: { header: 'c' } }, 'sessions.id'],
  ['a removed source', { id: [A, B] }, { id: A }, 'sessions.id'],
  ['reordered sources', { id: [A, B] }, { id: [B, A] }, 'sessions.id'],
  ['a new pattern', { id: A }, { id: { ...A, pattern: '(.)' } }, 'sessions.id'],
  ['a new hash', { id: A }, { id: { ...A, hash: true } }, 'sessions.id'],
  ['a new spelling', {}, { normalize: 'lowercase' }, 'sessions.normalize'],
  ['a removed route with an ID', routes(JOBS), {}, 'sessions.routes (/jobs/{id}/*)'],
  ['a narrower method', routes(JOBS), routes({ match: 'GET /jobs/{id}/*' }), 'sessions.routes (/jobs/{id}/*)'],
  ['a new condition', routes(JOBS), routes({ ...JOBS, when: { websocket: true } }), 'sessions.routes (/jobs/{id}/*)'],
  [
    'a route that hides another',
    routes(JOBS),
    routes({ match: '/jobs/*/log', role: 'stateless' }, JOBS),
    'sessions.routes (/jobs/{id}/*)',
  ],
  [
    'a stateless route for every path',
    {},
    routes({ match: 'POST /*', role: 'stateless' }),
    'sessions.routes (POST /*)',
  ],
  ['a new route with other sources', {}, routes({ match: '/count', id: B }), 'sessions.routes (/count)'],
  [
    'another key',
    routes({ match: '/k', role: 'follow', key: '{query.a}' }),
    routes({ match: '/k', role: 'follow', key: '{query.b}' }),
    'sessions.routes (/k)',
  ],
  ['a removed prefix', { prefixes: ['/v1'], ...routes(JOBS) }, routes(JOBS), 'sessions.prefixes'],
  ['a prefix that hides a route', routes(JOBS), { prefixes: ['/jobs'], ...routes(JOBS) }, 'sessions.prefixes'],
])('%s can cut sessions off', (_, before, after, key) => {
  expect(keysThatRename(rulesOf(before), rulesOf(after))).toEqual([key]);
});

test.each([
  ['a further source', { id: A }, { id: [A, B] }],
  ['first_sight', { id: A }, { id: { ...A, first_sight: 'seed' } }],
  ['new routes', {}, routes(JOBS, { match: '/static/*', role: 'stateless' }, { match: 'DELETE /*', role: 'close' })],
  ['a wider route', routes({ match: 'GET /jobs/{id}/*' }), routes(JOBS)],
  ['a further path', routes(JOBS), routes({ match: [JOBS.match, '/tasks/{id}'] })],
  ['a removed stateless route', routes({ match: '/x', role: 'stateless' }), {}],
  ['a new prefix', routes(JOBS), { prefixes: ['/v1'], ...routes(JOBS) }],
  ...presetNames().map((preset) => [
    `a new route over ${preset}`,
    { preset },
    { preset, ...routes({ match: 'GET /ping', role: 'live' }) },
  ]),
])('%s cuts no session off', (_, before, after) => {
  expect(keysThatRename(rulesOf(before), rulesOf(after))).toEqual([]);
});
