import { once } from 'node:events';
import net from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/proxy/connections.js';
import { MessageSocket } from '../../src/proxy/message-socket.js';
import { newSite } from '../support/sites.js';

/** Both ends of a connection to a worker. */
async function connectedPair() {
  const path = join(newSite().dir, 'worker.sock');
  const server = net.createServer().listen(path);
  onTestFinished(() => server.close());
  const [[worker], ours] = await Promise.all([
    once(server, 'connection'),
    new Promise((resolve) => connect({ path }, resolve)),
  ]);
  onTestFinished(() => ours.destroy());
  return { worker, ours };
}

test('a write to a worker that has just hung up ends with its error, after the reply has been read', async () => {
  const { worker, ours } = await connectedPair();
  const seen = [];
  ours.on('data', (bytes) => seen.push(String(bytes)));
  worker.write('reply');
  worker.destroy();
  ours.write('request', (error) => seen.push(error?.code));
  await expect.poll(() => seen).toEqual(['reply', 'EPIPE']);
});

test('a message to a worker that has just died does not hold up the next one for ever', async () => {
  const { worker, ours } = await connectedPair();
  const messages = new MessageSocket(ours, 'client', 1024);
  let isSendOver = false;
  worker.destroy();
  void messages.send(['text', Buffer.from('step')]).then(() => {
    isSendOver = true;
  });
  await expect.poll(() => isSendOver).toBe(true);
});
