// Rebuilds of a session whose ID has had earlier sessions, which the app has never freed.
import { expect, test } from 'vitest';
import { hashId } from '../../../src/sessions/ids.js';
import { embedFleet } from '../../support/fleets.js';
import { embed } from '../../support/sites.js';

const embedCounters = (count) => embed({ workers: { count }, sessions: { preset: 'header', recover: 'replay' } });
const send = (site, path, json, headers = {}) =>
  site.send(path, { json: { resources_session_id: 'ann', ...json }, headers: { 'x-session-id': 'ann', ...headers } });
/** Its reply hides the count, so that no comparison would notice a replay that adds to old state. */
const add = (site) => send(site, '/increment_counter', { count: 1 }, { 'x-body': '{}' });
const read = async (site) => (await send(site, '/read')).json.count;
const release = (site) => site.command({ command: 'release', hash: hashId('ann'), fence: false });

test('a session is not rebuilt on the worker of an earlier one, also by the next gateway', async () => {
  const site = await embedCounters(2);
  const first = await add(site);
  await release(site);
  const second = await add(site);
  expect(second.owner).not.toBe(first.owner);
  await site.killWorker(second.owner);
  await expect.poll(() => site.owner('ann').recovered?.count).toBe(1);
  expect(site.owner('ann').owner).not.toBe(first.owner);
  await site.stop({ keepWorkers: true });
  await site.embed();
  await site.killWorker(site.owner('ann').owner);
  expect(await read(site)).toBe(1);
});

test('a new session keeps away from the copy that a failed rebuild has left', async () => {
  const site = await embedCounters(2);
  // This reply names its worker's process, so it cannot be given again.
  await site.killWorker((await send(site, '/increment_counter', { count: 1 })).owner);
  await expect.poll(() => site.owner('ann').cause).toBe('replay_diverged');
  await release(site);
  await add(site);
  expect(await read(site)).toBe(1);
});

test('a session that goes on from old state, for want of another worker, is lost and not rebuilt without that', async () => {
  const site = await embedCounters(1);
  await add(site);
  await release(site);
  const { owner } = await add(site);
  expect(site.logged(/state of an earlier session/)).toHaveLength(1);
  await site.killWorker(owner);
  expect((await add(site)).kind).toBe('session_lost');
});

test('in a fleet an ID that has been on every host starts from empty state, on a new worker', async () => {
  const { hosts } = await embedFleet(2, { workers: { count: 1 }, sessions: { preset: 'header' } });
  for (let turn = 0; turn < 3; turn++) {
    await add(hosts[0]);
    expect(await read(hosts[1])).toBe(1);
    await release(hosts.find((host) => host.owner('ann')));
  }
});
