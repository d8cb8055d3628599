// The fast lane against Node's parser, and against the general engine. CASES=10000000 runs the long form.

import assert from 'node:assert';
import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { FastClientConnection } from '../../src/proxy/fast/client-connection.js';
import { replyText, requestText } from '../../src/proxy/fast/head-texts.js';
import { readReplyHead } from '../../src/proxy/fast/heads.js';
import { READ_BUFFER } from '../../src/proxy/fast/inbox.js';
import { WorkerConnection } from '../../src/proxy/fast/worker-connection.js';
import { endToEnd, requestFields } from '../../src/proxy/fields.js';
import { Listener } from '../../src/proxy/listener.js';
import { pairs } from '../../src/proxy/streams.js';
import { HEADER_BYTES, parseWithNode, someReply, someRequest, split } from '../support/http-cases.js';
import { sized } from '../support/long-form.js';
import { random } from '../support/random.js';
import { newSite } from '../support/sites.js';
import { forSeeds } from '../support/world.js';

const CASES = Number(process.env.CASES ?? sized(20_000, 60_000));
const ADDED = ['x-ng-session-owner', 'w'];
const ROOMY = { headerBytes: 1 << 16 };
const HANG_MS = 20_000;
const SOCKET = { on() {}, pause() {}, resume() {}, destroy() {}, destroySoon() {}, destroyed: true };

/** Through the shared buffer, which is then spoilt, as the next read would spoil it. */
function feed(reader, pieces) {
  for (const piece of pieces) {
    reader.onBytes(READ_BUFFER, READ_BUFFER.write(piece, 'latin1'));
    READ_BUFFER.fill('!', 0, piece.length);
  }
}

function readRequests(pieces, client) {
  const taken = [];
  let handedOver: string | undefined;
  const host = {
    options: { headerBytes: HEADER_BYTES },
    handOver(_, bytes) {
      handedOver = bytes.toString('latin1');
    },
    serve(connection, head) {
      const request = { head, body: '' };
      const onBody = () => {
        for (let piece = connection.takeBody(); piece; piece = connection.takeBody())
          request.body += piece.toString('latin1');
        if (connection.bodyLeft === 0) connection.next(head.closes);
      };
      taken.push(request);
      connection.current = { onBody };
      onBody();
    },
  };
  const connection = new FastClientConnection(host, SOCKET, client);
  for (const piece of pieces) {
    if (handedOver === undefined) feed(connection, [piece]);
    else handedOver += piece;
  }
  return { taken, handedOver };
}

test("the fast lane takes only requests that Node's parser frames alike, and hands the rest over untouched", {
  timeout: 0,
}, () => {
  const counts = { taken: 0, handedOver: 0 };
  forSeeds(CASES / 2, (dice) => {
    const text = Array.from({ length: 1 + dice.below(3) }, () => someRequest(dice)).join('');
    const client = { address: '10.0.0.1', secure: false, trusted: dice.chance(0.3), isTrustedProxy: () => false };
    const { taken, handedOver } = readRequests(split(dice, text), client);
    const { messages } = parseWithNode(text);
    let used = 0;
    for (const [index, { head, body }] of taken.entries()) {
      const { method, target, fields, closes } = head;
      const request = { method, target, fields, body, whole: body.length === head.bodyBytes, closes, upgrade: false };
      assert.deepStrictEqual(request, messages[index]);
      const sent = { ...request, fields: requestFields(fields, ADDED, client), closes: false };
      assert.deepStrictEqual(parseWithNode(requestText(head, ADDED, client) + body, ROOMY), {
        messages: [sent],
        refused: false,
      });
      used += head.text.length + 2 + body.length;
    }
    if (handedOver !== undefined) assert.strictEqual(handedOver, text.slice(used));
    // It never waits for more where Node would have served a request.
    else if (!taken.at(-1)?.head.closes) assert.strictEqual(messages.length, taken.length);
    counts.taken += taken.length;
    counts.handedOver += Number(handedOver !== undefined);
  });
  expect(Math.min(counts.taken, counts.handedOver)).toBeGreaterThan(CASES / 10);
});

/** Node's client takes over where a chunked body stops being plain, and works in later turns of the event loop. */
async function readReply(pieces, repliesTo) {
  const connection = new WorkerConnection(HEADER_BYTES);
  const seen = { head: undefined, body: '', whole: false, failed: false };
  connection.attach(SOCKET);
  connection.expect(repliesTo, {
    onReplyHead: (head) => Object.assign(seen, { head }),
    onReplyPiece: (piece) => Object.assign(seen, { body: seen.body + piece.toString('latin1') }),
    onReplyEnd: () => Object.assign(seen, { whole: true }),
    onNothingMoreYet() {},
    onReplyError: () => Object.assign(seen, { failed: true }),
  });
  feed(connection, pieces);
  if (seen.head.isChunked && !seen.whole) await new Promise(setImmediate);
  return seen;
}

test("the fast lane takes only replies that Node's parser frames alike", { timeout: 0 }, async () => {
  const counts = { plain: 0, chunked: 0, failed: 0 };
  for (let seed = 1; seed <= CASES / 2; seed++) {
    const dice = random(seed);
    const text = someReply(dice);
    const repliesTo = dice.pick(['GET', 'GET', 'POST', 'HEAD']);
    const headEnd = text.indexOf('\r\n\r\n') + 2;
    // Whatever this leaves is read by Node's own client, which the next test covers.
    if (headEnd >= HEADER_BYTES - 2 || !readReplyHead(text.slice(0, headEnd), repliesTo)) continue;
    // A head that comes in many pieces is left to Node.
    const cuts = split(dice, text);
    const pieces = cuts.length > 7 ? [text.slice(0, headEnd + 2), ...split(dice, text.slice(headEnd + 2))] : cuts;
    const { head, body, whole, failed } = await readReply(pieces, repliesTo);
    const { messages, refused } = parseWithNode(text, { repliesTo });
    const about = `seed ${seed}: ${JSON.stringify(text)}`;
    if (failed) {
      assert.ok(refused && messages[0].body.startsWith(body), about);
      counts.failed++;
      continue;
    }
    assert.ok(whole || !refused, about);
    // Node reckons that such a reply ends with its connection, before it is told that there is no body.
    const isOpenEnded = repliesTo === 'HEAD' && head.length < 0 && head.status !== 204 && head.status !== 304;
    const { status, fields, isChunked } = head;
    const reply = { status, fields, body, whole, closes: head.closes || isOpenEnded, upgrade: false };
    assert.deepStrictEqual({ about, ...reply }, { about, ...messages[0] });
    counts[isChunked ? 'chunked' : 'plain']++;
    if (isChunked) continue;
    const relayed = parseWithNode(`${replyText(head, ADDED, false)}\r\n${body}`, { repliesTo, ...ROOMY });
    assert.deepStrictEqual(relayed.messages, [{ ...reply, fields: endToEnd(fields, ADDED), closes: isOpenEnded }]);
  }
  expect(counts.plain).toBeGreaterThan(CASES / 10);
  expect(counts.chunked).toBeGreaterThan(CASES / 50);
  expect(counts.failed).toBeGreaterThan(CASES / 1000);
});

/** Fields that speak of one connection, and the order of different fields, may differ between the engines. */
function essence({ fields, closes: _, ...message }) {
  const kept = pairs(fields)
    .map(([name, value]) => [name.toLowerCase(), value])
    .filter(([name]) => !/^(connection|keep-alive|date)$/.test(name));
  return { ...message, fields: kept.sort(([a], [b]) => a.localeCompare(b)) };
}

async function trickle(socket, pieces) {
  for (const piece of pieces)
    await new Promise((resolve) => socket.write(piece, 'latin1', () => setImmediate(resolve)));
}

/** An engine between a bare client and a bare worker. Gives what each of the two saw of one exchange. */
async function rig(dir, fastLane) {
  const [front, back] = ['front', 'back'].map((name) => ({ path: `${dir}/${name}-${fastLane}` }));
  let current = {};
  const worker = net.createServer((socket) => {
    const turn = current;
    let text = '';
    socket
      .on('error', () => {})
      .on('data', async (bytes) => {
        text += bytes.toString('latin1');
        const [request] = parseWithNode(text, ROOMY).messages;
        if (!request?.whole || turn.request) return;
        turn.request = essence(request);
        await trickle(socket, turn.replyPieces);
        socket.end();
      });
  });
  const limits = {
    headerBytes: HEADER_BYTES,
    headerTimeoutMs: 60_000,
    clientIdleMs: 60_000,
    workerIdleMs: 0,
    maxConnections: 100,
    clientsThatFit: () => 100,
    unreadTimeoutMs: 60_000,
    isWantedName: () => false,
  };
  const onExchange = (client) => {
    const abort = () => client.abort();
    client.listen({ onClientLeft: abort, onDone() {} });
    const fromWorker = {
      onReply: () => client.relay(ADDED),
      onWorkerFailed: abort,
      onSent() {},
      confirmEnd: setImmediate,
    };
    if (client.rejection) client.answer(client.rejection.status, [], Buffer.alloc(0));
    else client.forward({ id: 'w', address: back }, ADDED, undefined, fromWorker);
  };
  const listener = new Listener({
    ...limits,
    address: front,
    fastLane,
    isTrustedProxy: () => false,
    onError: assert.ifError,
    onExchange,
  });
  await Promise.all([listener.listen(), once(worker.listen(back), 'listening')]);
  onTestFinished(() => void [listener.close(), worker.close()]);
  return async (requestPieces, replyPieces, repliesTo) => {
    const turn = { replyPieces };
    const socket = net.connect(front).on('error', () => {});
    let text = '';
    const final = (closed) =>
      parseWithNode(text, { repliesTo, closed, ...ROOMY }).messages.find(({ status, whole }) => status >= 200 && whole);
    current = turn;
    socket.on('data', (bytes) => {
      text += bytes.toString('latin1');
      if (final(false)) socket.destroy();
    });
    const closed = new Promise((resolve, reject) => {
      socket.on('close', resolve).setTimeout(HANG_MS, () => {
        const engine = fastLane ? 'the fast lane' : 'the general engine';
        reject(new Error(`${engine} hangs on ${JSON.stringify([requestPieces, replyPieces])}`));
        socket.destroy();
      });
    });
    await Promise.all([trickle(socket, requestPieces), closed]);
    // A client that is still writing when it is refused may never read the refusal.
    const reply = turn.request && final(true);
    return { request: turn.request, reply: reply && essence(reply) };
  };
}

test('both engines pass on the same request, and the same reply', { timeout: 0 }, async () => {
  const { dir } = newSite();
  const engines = [await rig(dir, true), await rig(dir, false)];
  const cases = [];
  forSeeds(Math.min(CASES / 40, 50_000), (dice, seed) => {
    const request = someRequest(dice);
    const { messages, refused } = parseWithNode(request);
    const isOneExchange =
      messages.length === 0
        ? refused && request.includes('\r\n\r\n')
        : messages.length === 1 && messages[0].whole && !refused;
    if (isOneExchange)
      cases.push([seed, split(dice, request), split(dice, someReply(dice)), messages[0]?.method ?? 'GET']);
  });
  let relayed = 0;
  for (const [seed, ...exchange] of cases) {
    const [fast, general] = await Promise.all(engines.map((engine) => engine(...exchange)));
    expect(fast, `seed ${seed}: ${JSON.stringify(exchange)}`).toEqual(general);
    relayed += Number(Boolean(fast.request && fast.reply));
  }
  expect(relayed).toBeGreaterThan(cases.length / 4);
});
