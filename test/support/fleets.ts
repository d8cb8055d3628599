import { freePort, waitFor } from './site.js';
import { newSite } from './sites.js';
import { Store } from './store.js';

export const SECRET = 'a secret that is long enough';

export function newStore(options?) {
  return new Store(newSite(), options);
}

export async function newHost(store, config = {}) {
  const fleet = { store: `redis://${store.address}`, listen: await freePort(), secret: SECRET, lease: '5s' };
  return newSite({ sessions: { preset: 'nemo-gym-resources' }, fleet }).configure(config);
}

/** Waits until each host sees the store and every other host as ready. */
export function whole(hosts) {
  const isWhole = ({ fleet }) =>
    fleet.store === 'ready' &&
    fleet.hosts.filter(({ state, workers }) => state === 'ready' && workers > 0).length === hosts.length;
  return waitFor(async () => (await Promise.all(hosts.map((host) => host.status()))).every(isWhole));
}

async function formFleet(store, count, config, run) {
  const hosts = await Promise.all(
    Array.from({ length: count }, async (_, index) => run(await newHost(store, config), index)),
  );
  await whole(hosts);
  return { store, hosts };
}

export async function startFleet(count, config = {}, store?) {
  return formFleet(store ?? (await newStore().start()), count, config, (host) => host.start());
}

/** Like `startFleet`, with every host's gateway in the test's own process. */
export async function embedFleet(count, config = {}, store?) {
  return formFleet(store ?? (await newStore().start()), count, config, (host) => host.embed());
}

/** Two hosts, of which a test signals only the second. The first runs in the test's own process. */
export async function startPair(config = {}) {
  return formFleet(await newStore().start(), 2, config, (host, index) => (index === 0 ? host.embed() : host.start()));
}

/** Gives the header that makes a new session start on this host. */
export async function on(host) {
  return { 'x-ng-session-owner': (await host.workers())[0].id };
}
