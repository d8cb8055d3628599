// Fuzzes what reads cookies, tokens, bodies and event streams. CASES=10000000 runs the long form.
import assert from 'node:assert';
import { deflateSync, gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { fieldValue } from '../../src/proxy/fields.js';
import { requestCookie, requestCookies } from '../../src/rules/cookies.js';
import { EventReader } from '../../src/rules/events.js';
import { JsonText, parseJson } from '../../src/rules/json.js';
import { ReplyMatch } from '../../src/rules/read-reply.js';
import { readRequest } from '../../src/rules/read-request.js';
import { RequestView } from '../../src/rules/request-view.js';
import { compileRules } from '../../src/rules/rules.js';
import { decodeToken } from '../../src/rules/signed.js';
import { spellRefusal } from '../../src/rules/spell-refusal.js';
import { RefusalError, refusal } from '../../src/sessions/refusals.js';
import { sign } from '../fixtures/signing.cjs';
import { COOKIE, cookieFor } from '../support/gym.js';
import { mutate, split } from '../support/http-cases.js';
import { forSeeds } from '../support/world.js';

const CASES = Number(process.env.CASES ?? 60_000) / 4;
const LONG = { timeout: 0 };
const SPLINTERS = [
  '"',
  '\\',
  ';',
  '=',
  '.',
  ',',
  '{',
  '[',
  '}',
  ':',
  ' ',
  '\\073',
  'NaN',
  '-Infinity',
  '1e999',
  '9'.repeat(20),
  '\xff',
  'null',
];
const ID = 'the "ID" é';
const TOKEN = sign(
  Buffer.from(JSON.stringify({ sid: ID })).toString('base64url'),
  COOKIE,
  'nemo-gym-mcp-session-token',
);
const BODY = Buffer.from(JSON.stringify({ resources_session_id: ID, episode_id: { a: [1.5, null, 'NaN'] } })).toString(
  'latin1',
);

function gymRules(secret?) {
  const config = parseConfig({ workers: { addresses: [1] }, sessions: { preset: 'nemo-gym-resources', secret } });
  return compileRules(config.rules, config.ruleOptions);
}

/** No parser lets these into a header. */
const inHeader = (text) => text.replace(/[^\t -~\x80-\xff]/g, '');

function read(rules, target, fields, body = Buffer.alloc(0), cookieName?) {
  const head = {
    method: 'POST',
    target,
    websocket: false,
    bodyBytes: body.length,
    header: (name) => fieldValue(fields, name),
  };
  const view = new RequestView(head, rules.bodyBytes, body);
  return { view, ruleMatch: readRequest(rules, view, cookieName) };
}

test('with a secret, no altered cookie or token names another session', LONG, () => {
  const rules = gymRules(COOKIE);
  const seen = new Set();
  forSeeds(CASES, (dice) => {
    const [name, value] = dice.pick([
      ['cookie', cookieFor(ID)],
      ['x-nemo-gym-session-token', TOKEN],
    ]);
    const header = inHeader(mutate(dice, mutate(dice, value, SPLINTERS), SPLINTERS)).trim();
    const { id, refused } = read(rules, '/mcp', [name, header], undefined, COOKIE).ruleMatch.intent;
    seen.add(refused?.kind ?? id);
    // The shortcut for a lone cookie agrees with the general reader.
    assert.deepStrictEqual(
      requestCookie(header, COOKIE),
      requestCookies(header).findLast((each) => each.name === COOKIE),
    );
  });
  expect(seen).toEqual(new Set([ID, undefined, 'bad_request', 'bad_signature']));
});

test('any request and reply can be read, and refused in valid JSON', LONG, () => {
  const rules = gymRules();
  const seen = new Set();
  forSeeds(CASES, (dice) => {
    const { pick, chance } = dice;
    const text = mutate(dice, BODY, SPLINTERS);
    const isZipped = chance(0.05);
    const zipped = () => mutate(dice, gzipSync(Buffer.from(text, 'latin1')).toString('latin1'));
    const body = chance(0.1)
      ? Buffer.from(pick(['\ufeff', '']) + text, 'utf16le')
      : Buffer.from(isZipped ? zipped() : text, 'latin1');
    const cookie = () => inHeader(mutate(dice, cookieFor(ID), SPLINTERS));
    const fields = ['cookie', cookie(), ...(isZipped ? ['content-encoding', 'gzip'] : [])];
    const cookieName = pick([COOKIE, COOKIE, undefined]);
    const { view, ruleMatch } = read(
      rules,
      pick(['/seed_session', '/verify', '/close_session']),
      fields,
      body,
      cookieName,
    );
    const setCookie = ['set-cookie', `${cookie()}; path=/`];
    try {
      new ReplyMatch(rules, ruleMatch, 200).readHead(
        { header: (name) => fieldValue(setCookie, name) },
        view,
        cookieName,
      );
    } catch (error) {
      assert(error instanceof RefusalError, error);
    }
    const answer = spellRefusal(rules, ruleMatch, view, refusal('session_lost', 'why'), cookieName);
    const json = parseJson(answer.body);
    assert(answer.status === 404 || json.mask_sample === true, answer.body);
    assert(answer.fields.every((value) => value === inHeader(value)));
    seen.add(ruleMatch.intent.refused?.kind ?? answer.status);
  });
  expect(seen).toEqual(new Set([200, 404, 'bad_request']));
});

test(
  'JSON reads as JSON.parse reads it, with null for NaN and Infinity, and the same when it is only scanned',
  LONG,
  () => {
    const attempt = (parse) => {
      try {
        return parse();
      } catch {
        return 'refused';
      }
    };
    let accepted = 0;
    forSeeds(CASES, (dice) => {
      const text = mutate(dice, mutate(dice, BODY, SPLINTERS), SPLINTERS);
      const plain = text.replace(/"(?:[^"\\]|\\.)*"|NaN|-?Infinity/gs, (token) => (token[0] === '"' ? token : 'null'));
      const expected = attempt(() => JSON.parse(plain));
      assert.deepStrictEqual(
        attempt(() => parseJson(text)),
        expected,
      );
      const path = dice.pick([
        'resources_session_id',
        'episode_id',
        'episode_id.a',
        'episode_id.a.0',
        'episode_id.a.2',
      ]);
      const [whole, scanned] = [true, false].map((parseWhole) =>
        attempt(() => new JsonText(text, parseWhole).at(path)),
      );
      assert.deepStrictEqual(scanned, whole);
      accepted += Number(expected !== 'refused');
    });
    expect(new JsonText('{"a": {"b": 1}, "\\u0061": {"c": 12345678901234567890}}', false).at('a.c')).toBe(
      '12345678901234567890',
    );
    expect(new JsonText('{"a": {"b": 1}, "a": {}}', false).at('a.b')).toBeUndefined();
    expect(accepted).toBeGreaterThan(CASES / 4);
  },
);

test('a compressed token is read up to its limit of 1 MiB', () => {
  const token = (bytes) =>
    `.${deflateSync(JSON.stringify({ id: 'a', rest: 'x'.repeat(bytes) })).toString('base64url')}.signature`;
  expect([1000, 1_000_000, 1_100_000].map((bytes) => decodeToken(token(bytes))?.at('id'))).toEqual([
    'a',
    'a',
    undefined,
  ]);
});

test('an event stream gives the same events however it is cut', LONG, () => {
  const eventsOf = (pieces) => {
    const events = [];
    const reader = new EventReader((data, event) => events.push([event, data]));
    for (const piece of pieces) reader.push(piece);
    return { events, atBoundary: reader.atBoundary };
  };
  const stream = ': ping\r\n\r\nevent: endpoint\r\ndata: /a?b=c\r\n\r\ndata:1\ndata\n\nid: 2\rdata:  3\r\r';
  expect(eventsOf([stream]).events).toEqual([
    ['endpoint', '/a?b=c'],
    ['message', '1\n'],
    ['message', ' 3'],
  ]);
  forSeeds(CASES, (dice) => {
    const text = mutate(dice, stream);
    assert.deepStrictEqual(eventsOf(split(dice, text)), eventsOf([text]));
  });
});

test.each([
  ['data: a\n\n', true],
  ['data: a\r\r', true],
  [': ping\n', true],
  [': ping', false],
  ['data: a\r\n', false],
  ['id: 1\n: ping\n', false],
])('an event stream is at a boundary only between whole events and comments: %j', (text, atBoundary) => {
  const reader = new EventReader(() => {});
  reader.push(text);
  expect(reader.atBoundary).toBe(atBoundary);
});
