import { Script } from 'node:vm';
import { expect, onTestFinished, test, vi } from 'vitest';
import { compilePattern } from '../../src/rules/patterns.js';
import { compileRules, UNUSED_OPTIONS } from '../../src/rules/rules.js';
import { Translation } from '../../src/rules/translate.js';
import { start } from '../support/sites.js';

const NESTED = '^((?:[a-z0-9]+-?)+)$';
const STALLING = `${'a'.repeat(60)}!`;
const UUID = '0b9e4c1a-7d52-4f0e-9a36-5c8d2e71f4b0';

test.each([
  [NESTED, STALLING],
  ['^((?:a|a)*)$', STALLING],
  ['^(?=(?:a+)+$)(.*)', STALLING],
  ['^(a+)+\\1$', STALLING],
  ['^((?:a{1,9}){1,40})$', STALLING],
  ['^((?:[)(]?a+)+?)$', STALLING],
  [`^(${'a*'.repeat(14)})$`, STALLING],
  [`^(${'a?'.repeat(50)}${'a'.repeat(50)})$`, `${'a'.repeat(100)}!`],
  [`^(${'(?:a|a)'.repeat(50)})$`, STALLING],
  ['^b|(a+)b', 'a'.repeat(300_000)],
  ['(?=a+b)(?<!a*b)(a)', 'a'.repeat(300_000)],
])('a match of %s that would take minutes is given up', (source, text) => {
  expect(() => compilePattern(source, 'request')(text)).toThrow(`pattern ${source} took over`);
});

test.each([
  [NESTED, 'ab-cd', 'ab-cd'],
  [NESTED, 'ab!', undefined],
  ['(?<=id=)(\\w+)(?!\\w*;)', 'id=a; id=bc', 'bc'],
  ['^(?<id>\\w+)-\\k<id>$', 'ab-ab', 'ab'],
  ['(\\w)\\1', 'abccd', 'c'],
  ['id=(\\d+);', `${'x'.repeat(3_000_000)}id=7;`, '7'],
])('%s gives what JavaScript gives', (source, text, id) => {
  const pattern = compilePattern(source, 'request');
  expect([pattern(text)?.[1], pattern(text)?.[1]]).toEqual([id, id]);
});

test('usual patterns never pay for the time limit, and others only once for each ID', () => {
  const limited = vi.spyOn(Script.prototype, 'runInContext');
  onTestFinished(() => limited.mockRestore());
  for (const [source, text] of [
    ['^([0-9a-f-]{8,})$', UUID],
    ['^(\\w{8}(?:-\\w{4}){3}-\\w{12})$', UUID],
    ['[?&]job=([^&#]+)', `https://site.test/jobs?job=${UUID}`],
    ['"sid\\\\?":\\s*\\\\?"([^"\\\\]+)', `0{"sid":"${UUID}","upgrades":["websocket"],"pingInterval":25000}`],
  ])
    expect(compilePattern(source, 'request')(text)?.[1]).toBe(UUID);
  expect(limited).not.toHaveBeenCalled();
  const nested = compilePattern(NESTED, 'request');
  expect([nested(UUID)?.[1], nested(UUID)?.[1], limited.mock.calls.length]).toEqual([UUID, UUID, 1]);
});

test("the swap of a rebuilt session's IDs is given up too", () => {
  const rules = compileRules({ id: [{ header: 'x-id', pattern: NESTED }] }, UNUSED_OPTIONS);
  const swap = () => new Translation(rules, [['a', 'b']]).reply({ header: () => STALLING }, undefined);
  expect(swap).toThrow("The worker's reply was withheld: the rules' pattern");
});

test('a front in its own process refuses what it cannot match in time, and serves on', async () => {
  const routes = [
    { match: '/learn', learn: { text: NESTED } },
    { match: '/rerun', rerun: { limit: 1, on_reply: { status: 200, text: NESTED } } },
  ];
  const id = { header: 'x-id', pattern: NESTED, first_sight: 'seed' };
  const site = await start({ fronts: 2, workers: { count: 1 }, sessions: { id, routes } });
  const refused = await site.send('/', { headers: { 'x-id': STALLING } });
  expect([refused.kind, refused.json.detail.message]).toEqual(['bad_request', expect.stringContaining(NESTED)]);
  expect((await site.send('/', { headers: { 'x-id': [STALLING, `b${STALLING}`] } })).kind).toBe('bad_request');
  for (const path of ['/learn', '/rerun'])
    expect((await site.send(path, { headers: { 'x-body': STALLING } })).kind).toBe('worker_failed');
  expect((await site.send('/', { headers: { 'x-id': UUID } })).status).toBe(200);
  expect(site.owner(UUID).state).toBe('open');
});
