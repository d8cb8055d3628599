import { expect, test } from 'vitest';
import { withPreset } from '../../src/config/presets.js';
import { readRequest } from '../../src/rules/read-request.js';
import { RequestView } from '../../src/rules/request-view.js';
import { compileRules, UNUSED_OPTIONS } from '../../src/rules/rules.js';

function intentOf(address: string, trusted: boolean, { own = {}, text = '{}' } = {}) {
  const spec = withPreset({ preset: 'mcp-by-user', ...own }, '.', {});
  const rules = compileRules(spec, { ...UNUSED_OPTIONS, idBytes: 64, bodyBytes: 64 });
  const header = (name: string) => ({ 'x-user-id': 'ann', 'x-login': 'bob' })[name];
  const head = { method: 'POST', target: '/mcp', websocket: false, bodyBytes: text.length, header };
  const view = new RequestView(head, 64, Buffer.from(text));
  view.sender = { address, trusted };
  return readRequest(rules, view, undefined).intent;
}

test.each([
  ['127.0.0.1', false, 'ann'],
  ['::1', false, 'ann'],
  ['192.0.2.1', true, 'ann'],
  ['192.0.2.1', false, undefined],
  ['', false, undefined],
])('require_id: trusted reads a request from "%s", trusted: %s, as naming %s', (address, trusted, id) => {
  const intent = intentOf(address, trusted);
  expect([intent.id, intent.refused?.kind]).toEqual([id, id ? undefined : 'untrusted_client']);
});

test("an untrusted client's broken request is laid at no session's door", () => {
  expect(intentOf('127.0.0.1', false, { text: '{' }).maybeIds).toEqual(['ann']);
  expect(intentOf('192.0.2.1', false, { text: '{' }).maybeIds).toBeUndefined();
});

test("a config's own id keeps the preset's first sight and its test of the sender", () => {
  const own = { id: [{ header: 'x-login' }] };
  expect(intentOf('::1', false, { own })).toMatchObject({ id: 'bob', firstSight: true });
  expect(intentOf('192.0.2.1', false, { own }).refused?.kind).toBe('untrusted_client');
  expect(intentOf('192.0.2.1', false, { own: { ...own, require_id: true } }).id).toBe('bob');
});
