import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { descriptorOf } from '../../src/proxy/fast/raw-socket.js';
import { ReplyWriter } from '../../src/proxy/fast/reply-writer.js';
import { atTurnEnd } from '../../src/proxy/turn-end.js';
import { connect } from '../support/client.js';

/** A writer that has been given all of a short chunked reply. */
async function holding(events) {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const [[socket], client] = await Promise.all([once(server, 'connection'), connect(server.address().port, '')]);
  onTestFinished(() => void [socket.destroy(), client.destroy(), server.close()]);
  const writer = new ReplyWriter(socket, descriptorOf(socket), { onWritten: () => events.push('written') });
  atTurnEnd(() => events.push('marks'));
  writer.begin('head\r\n\r\n', true);
  writer.writeOrHold(Buffer.from('body'), true);
  writer.flushHead();
  writer.end([]);
  events.push('ended');
  return { writer, socket, client };
}

const WHOLE = 'head\r\n\r\n4\r\nbody\r\n0\r\n\r\n';

test('a held reply counts as written only once it has left, which is before the marks of its turn', async () => {
  const events = [];
  const { client } = await holding(events);
  await expect.poll(() => client.text).toBe(WHOLE);
  expect(events).toEqual(['ended', 'written', 'marks']);
});

test('a held reply can be written before its connection is broken, and then is not reported', async () => {
  const events = [];
  const { writer, socket, client } = await holding(events);
  writer.writeHeld();
  socket.destroy();
  await expect.poll(() => client.closed).toBe(true);
  expect([client.text, events]).toEqual([WHOLE, ['ended', 'marks']]);
});
