import { randomUUID } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { embed } from '../support/sites.js';

let clock = 100_000;

/** Flask's cookie, with a new time and signature at each call. */
function signed(session, isCompressed = false) {
  const json = Buffer.from(JSON.stringify(session));
  const payload = isCompressed ? `.${deflateSync(json).toString('base64url')}` : json.toString('base64url');
  return `session=${payload}.${clock++}.${randomUUID()}`;
}

async function flaskSite() {
  const site = await embed({ sessions: { preset: 'flask' } });
  const visit = (cookie, next) => {
    const head = `HTTP/1.1 200 OK\r\nset-cookie: ${next}; Path=/app\r\ncontent-length: 0\r\nconnection: close\r\n\r\n`;
    return site.send('/app', { headers: { ...(cookie && { cookie }), 'x-raw': JSON.stringify([head]) } });
  };
  return { site, visit };
}

test('a permanent session counts once however often it is signed, and is open again when its contents come back', async () => {
  const { site, visit } = await flaskSite();
  for (const isCompressed of [false, true]) {
    const session = { _permanent: true, key: randomUUID() };
    const flashed = { ...session, _flashes: ['saved'] };
    const owners = new Set();
    let cookie = '';
    for (const contents of [session, session, session, flashed, session, session]) {
      const next = signed(contents, isCompressed);
      owners.add((await visit(cookie, next)).owner);
      cookie = next;
    }
    expect(owners.size).toBe(1);
  }
  expect((await site.status()).sessions).toMatchObject({ open: 2, ended: 2, unseeded: 0 });
  for (const shared of [{ _permanent: true }, { _permanent: true, user: 'ann', _id: 'a1'.repeat(64) }])
    for (let visitor = 0; visitor < 4; visitor++) expect((await visit('', signed(shared))).status).toBe(200);
});

test("another app's cookie of the same name does not hide Flask's", async () => {
  const { site, visit } = await flaskSite();
  const own = signed({ key: randomUUID() });
  const { owner, status } = await visit('session=other', own);
  expect(status).toBe(200);
  for (const other of ['session=other', signed({ user: 1 })])
    expect(await visit(`${own}; ${other}`, own)).toMatchObject({ status: 200, owner });
  expect((await site.status()).sessions).toMatchObject({ open: 1, unseeded: 0 });
  expect((await visit(signed({ key: randomUUID() }), own)).kind).toBe('session_lost');
});
