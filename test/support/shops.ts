// A gateway with recovery in front of fixtures/shop.js, and that worker's clients.
import { on, once } from 'node:events';
import fs from 'node:fs';
import { onTestFinished } from 'vitest';
import { WebSocket } from 'ws';
import { FIXTURES } from './site.js';
import { newSite } from './sites.js';

export const SHOP = {
  workers: { command: [process.execPath, `${FIXTURES}/shop.js`, '{socket}', '{slot}'], count: 1 },
  sessions: {
    preset: 'header',
    recover: 'replay',
    routes: [
      { match: 'GET /ws', role: 'seed', id: [], lasts: 'stream', replay: 'messages' },
      { match: 'POST /open', role: 'seed', id: [], learn: { json: 'id' } },
    ],
    replay: { ids: ['me'] },
  },
};

export function startShop(config = {}) {
  return newSite(SHOP).configure(config).start();
}

export function embedShop(config = {}) {
  return newSite(SHOP).configure(config).embed();
}

/** Gives a function that sends a request of this session. */
export function shopper(site, id) {
  return (path, { headers = {}, ...options } = {}) =>
    site.send(path, { headers: { 'x-session-id': id, ...headers }, ...options });
}

export async function killAllWorkers(site) {
  for (const { id } of await site.workers()) await site.killWorker(id);
}

export function touch(site, name, text = '') {
  fs.writeFileSync(`${site.dir}/${name}`, text);
}

/** A WebSocket with `next`, which gives the next message as text, and `ask`, which sends one first. */
export async function openSocket(site, options = {}) {
  const socket = new WebSocket(`ws://${site.address}/ws`, options).on('error', () => {});
  const messages = on(socket, 'message', { close: ['close'] });
  const closed = new Promise((resolve) => socket.once('close', resolve));
  onTestFinished(() => socket.terminate());
  await once(socket, 'open');
  const next = () =>
    Promise.race([
      messages.next().then(({ value }) => String(value?.[0])),
      closed.then((code) => `closed with ${code}`),
    ]);
  const ask = (message) => {
    socket.send(message);
    return next();
  };
  return Object.assign(socket, { next, ask, closed });
}
