import { gzipSync } from 'node:zlib';
import { createParser } from 'eventsource-parser';
import { expect, test } from 'vitest';
import { WaitingCalls } from '../../src/front/mcp/waiting-calls.js';
import { noWholeReply } from '../../src/sessions/refusals.js';

const PROBLEM = noWholeReply('reset');
const OWN_FORM = { status: 502, fields: [], body: '{"detail":{"failure_kind":"worker_failed"}}' };
const call = (id, params = {}) => ({ method: 'tools/call', params, jsonrpc: '2.0', id });
const event = (message, end = '\n') => `data: ${JSON.stringify({ jsonrpc: '2.0', ...message })}${end}${end}`;

function callsOf(body, { headers = {}, streams = new Map(), pieceBytes = Infinity } = {}) {
  const calls = new WaitingCalls({ header: (name) => headers[name] }, streams);
  const bytes = Buffer.from(typeof body === 'string' || Buffer.isBuffer(body) ? body : JSON.stringify(body));
  for (let at = 0; at < bytes.length; at += pieceBytes) calls.onRequestPiece(bytes.subarray(at, at + pieceBytes));
  return calls;
}

/** The IDs of the results and errors that a client reads from a stream that is cut after this text. */
function answersAfter(calls, text, pieceBytes = Infinity) {
  const bytes = Buffer.from(text);
  const messages = [];
  calls.onStream(undefined);
  for (let at = 0; at < bytes.length; at += pieceBytes) calls.onPassed(bytes.subarray(at, at + pieceBytes));
  const parser = createParser({
    onEvent: ({ event = 'message', data }) => event === 'message' && messages.push(JSON.parse(data)),
  });
  parser.feed(`${Buffer.concat([bytes, calls.lastEvents(PROBLEM)])}\n`);
  return messages.filter(({ method }) => !method).map(({ id }) => id);
}

test.each(['\n', '\r\n', '\r'])('wherever a stream is cut, each call is answered once (lines end in %j)', (end) => {
  const text = [
    `: keep-alive {"${end}${end}`,
    event({ id: 1, method: 'roots/list' }, end),
    `event: message${end}id: 4${end}${event({ result: { id: 1, text: '"}' }, id: 'b' }, end)}`,
    `data: {"jsonrpc":"2.0",${end}data: "id":1,"result":{}}${end}${end}`,
  ].join('');
  for (let length = 0; length <= text.length; length++) {
    const calls = callsOf([call(1), { jsonrpc: '2.0', method: 'note' }, call('b')]);
    expect(answersAfter(calls, text.slice(0, length)).sort(), text.slice(0, length)).toEqual([1, 'b']);
  }
});

test('long results are not answered again in a batch, and long progress does not hide a cut', () => {
  const long = { text: '\\"'.repeat(50_000) };
  const cut = 'data: {"jsonrpc';
  expect(answersAfter(callsOf([call(1), call(2)]), event({ result: long, id: 2 }) + cut, 999)).toEqual([2, 1]);
  expect(answersAfter(callsOf(call(1)), event({ method: 'log', params: long }) + cut, 999)).toEqual([1]);
});

test.each([1, 7, 70_000])("a call's ID is found behind a long body in pieces of %i bytes", (pieceBytes) => {
  const calls = callsOf(call('é"\\', { id: 5, text: '\\"}]'.repeat(9000), list: [{ id: 6 }] }), { pieceBytes });
  expect(JSON.parse(calls.respell(OWN_FORM, PROBLEM, true).body).id).toBe('é"\\');
});

test('an ID keeps all its digits, and is found in a packed body', () => {
  const body = gzipSync('{"jsonrpc":"2.0","id":12345678901234567891,"method":"ping"}');
  expect(callsOf(body, { headers: { 'content-encoding': 'gzip' } }).respell(OWN_FORM, PROBLEM, true)).toMatchObject({
    status: 200,
    body: expect.stringContaining('"id":12345678901234567891,'),
  });
});

test.each([
  ['a notification', { jsonrpc: '2.0', method: 'note' }, true],
  ['an answer', { jsonrpc: '2.0', id: 1, result: {} }, true],
  ['other JSON', { id: 1, method: 'card' }, true],
  ['a form', `a=${JSON.stringify(call(1))}`, true],
  ['a call that was never sent', call(1), false],
])('the refusal of %s stays as it is', (_, body, wasSent) => {
  expect(callsOf(body).respell(OWN_FORM, PROBLEM, wasSent)).toBe(OWN_FORM);
});

test("in HTTP+SSE, the session's stream ends with an error for each call that it has not answered", () => {
  const streams = new Map();
  const stream = callsOf('', { streams });
  stream.onStream('s');
  expect(stream.lastEvents(PROBLEM)).toBeUndefined();
  for (const id of [1, 2]) callsOf(call(id), { streams }).onSent('s');
  callsOf(call(3), { streams }).onSent('another');
  expect(answersAfter(stream, event({ id: 2, result: {} }))).toEqual([2, 1]);
  stream.close();
  expect(streams.size).toBe(0);
});
