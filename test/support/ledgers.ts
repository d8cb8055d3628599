// A gateway with recovery in front of fixtures/ledger.js, and that worker's client.
import fs from 'node:fs';
import { expect } from 'vitest';
import { FIXTURES, sha256 } from './site.js';
import { newSite } from './sites.js';

const sessions = {
  preset: 'none',
  recover: 'replay',
  id: [{ header: 'x-ledger' }, { path: '/ledgers/{id}/*' }, { query: 'ledger' }, { json: 'ledger' }],
  routes: [
    { match: 'POST /open', role: 'seed', id: [], learn: { json: 'ledger' } },
    { match: 'POST /finish', role: 'end' },
    { match: 'POST /close', role: 'close' },
    { match: 'POST /peek', replay: 'skip' },
    { match: 'POST /pay', replay: 'never' },
  ],
  close: { request: 'POST /close', json: { ledger: '{id}' } },
};

export const LEDGERS = { workers: { command: [process.execPath, `${FIXTURES}/ledger.js`, '{socket}'] }, sessions };

export function startLedgers(config = {}) {
  return newSite(LEDGERS).configure(config).start();
}

export function embedLedgers(config = {}) {
  return newSite(LEDGERS).configure(config).embed();
}

export function openLedger(site, ...items) {
  return openLedgerAt({ site }, ...items);
}

/** Opens a ledger on a chosen `worker` of `site`. In a fleet, its requests can come in by another host, `entry`. */
export async function openLedgerAt({ site, entry = site, worker = undefined }, ...items) {
  const headers = worker ? { 'x-ng-session-owner': worker } : {};
  const id = (await entry.send('/open', { json: {}, headers })).json.ledger;
  const post = (path, json = {}, headers = {}) => entry.send(path, { json: { ledger: id, ...json }, headers });
  const ledger = {
    id,
    post,
    add: (item, json = {}, headers = {}) => post('/add', { item, ...json }, headers),
    journal: `${site.runtimeDir}/journals/${sha256(id)}`,
    killOwner: () => site.killWorker(site.owner(id).owner),
    /** Resolves once a worker has applied the call, and holds its reply back until the gate of that name opens. */
    async addAndHold(item) {
      const reply = ledger.add(item, { gate: item });
      reply.catch(() => {});
      await expect.poll(() => site.events({ item }).length).toBeGreaterThan(0);
      return { reply };
    },
  };
  for (const item of items) await ledger.add(item);
  return ledger;
}

export function journalsOf(site) {
  return fs.existsSync(`${site.runtimeDir}/journals`) ? fs.readdirSync(`${site.runtimeDir}/journals`) : [];
}
