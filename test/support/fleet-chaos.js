// Three hosts in network namespaces, under episodes and faults. Run it in a network namespace of its own, where it
// plays the clients and the store. It prints one line of JSON.
//
// Clients and the fleet have a network each. A cut takes a host off the fleet's network only, so clients still reach it.

import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { playEpisodes } from './episodes.js';
import { sized } from './long-form.js';
import { random } from './random.js';
import { Site, uvicorn, waitFor } from './site.js';
import { Store } from './store.js';

const rounds = Number(process.argv[2] ?? 1);
const dice = random(1);
const REQUESTS_BETWEEN_FAULTS = sized(25, 100);
const sites = Array.from({ length: 4 }, () => new Site());
const [storeSite, ...hosts] = sites;
const ip = (words, wrapper = []) => {
  const [program, ...args] = [...wrapper, process.env.IP, ...words.split(' ')];
  execFileSync(program, args);
};
const NETWORKS = { clients: '10.1.0', fleet: '10.2.0' };

async function wire(host, number) {
  const holder = host.spawn(['unshare', '--net', 'sh', '-c', 'echo; exec cat'], { stdio: ['pipe', 'pipe', 'inherit'] });
  await once(holder.stdout, 'data');
  host.wrapper = ['nsenter', `--net=/proc/${holder.pid}/ns/net`];
  for (const [name, network] of Object.entries(NETWORKS)) {
    ip(`link add ${name}${number} type veth peer name ${name} netns ${holder.pid}`);
    ip(`link set ${name}${number} master ${name} up`);
    ip(`address add ${network}.${number}/24 dev ${name}`, host.wrapper);
    ip(`link set ${name} up`, host.wrapper);
  }
  host.cut = (isCut) => ip(`link set fleet${number} ${isCut ? 'nomaster' : 'master fleet'}`);
}

const statuses = () => Promise.all(hosts.map((host) => host.status()));
const isWhole = ({ fleet }) =>
  fleet.store === 'ready' &&
  fleet.hosts.filter(({ state, workers }) => state === 'ready' && workers === 2).length === 3;
const sees = (host, state) =>
  waitFor(async () => (await host.status()).fleet.hosts.some((other) => other.state === state));

async function servesAgain() {
  await waitFor(async () => (await statuses()).every(isWhole));
  const before = await statuses();
  await waitFor(async () =>
    (await statuses()).every(({ requests }, index) => requests > before[index].requests + REQUESTS_BETWEEN_FAULTS),
  );
}

const stores = [0, 1].map(() => new Store(storeSite, { host: '10.2.0.254' }));
const sentinel = new Store(storeSite, { host: '10.2.0.254' });

async function replicate() {
  await stores[1].start('--replicaof', stores[0].host, stores[0].port);
  await waitFor(async () => /state=online/.test(await stores[0].call('INFO', 'replication')));
}

const FAULTS = {
  async 'a gateway is killed, and adopts its workers'([victim]) {
    await victim.kill();
    await victim.start();
  },
  async 'a host is killed'([victim, witness]) {
    const workers = await victim.workers();
    await victim.kill();
    for (const { pid } of workers) process.kill(pid, 'SIGKILL');
    await sees(witness, 'gone');
    await victim.start();
  },
  async 'a link is cut, and healed within the lease'([victim, witness]) {
    victim.cut(true);
    await sees(witness, 'unreachable');
    victim.cut(false);
  },
  async 'a link is cut, and healed after the lease'([victim, witness]) {
    victim.cut(true);
    await sees(witness, 'gone');
    victim.cut(false);
  },
  async 'the store is emptied'([, witness]) {
    const before = witness.logged(/publish their sessions again/).length;
    await stores[0].call('FLUSHALL');
    await waitFor(() => witness.logged(/publish their sessions again/).length > before);
  },
  async 'the store fails over'() {
    await waitFor(async () =>
      (await sentinel.call('SENTINEL', 'REPLICAS', 'main')).some((fields) => fields.includes('ok')),
    );
    await stores[0].kill();
    stores.reverse();
    await waitFor(
      async () => (await sentinel.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', 'main'))[1] === String(stores[0].port),
    );
    await replicate();
  },
  async 'the store is killed'([, witness]) {
    await stores[1].kill();
    await stores[0].kill();
    await waitFor(async () => (await witness.status()).fleet.store === 'unreachable');
    await stores[0].start();
    await waitFor(async () => (await witness.status()).fleet.store === 'ready');
    await replicate();
  },
};

let over = false;
try {
  ip('link set lo up');
  for (const [name, network] of Object.entries(NETWORKS)) {
    ip(`link add ${name} type bridge`);
    ip(`address add ${network}.254/24 dev ${name}`);
    ip(`link set ${name} up`);
  }
  await stores[0].start();
  await replicate();
  await sentinel.watch(stores[0]);
  await Promise.all(
    hosts.map(async (host, index) => {
      const fleet = {
        store: 'redis://main',
        sentinels: [sentinel.address],
        listen: `10.2.0.${index + 1}:8001`,
        secret: 'x'.repeat(16),
        lease: '5s',
      };
      // Calls that take a while keep every client in one when a fault comes, and cost no CPU while a lease runs out.
      const workers = { command: uvicorn('counter:light'), count: 2, env: { CALL_SECONDS: '0.25' } };
      await wire(host, index + 1);
      await host
        .configure({ listen: `10.1.0.${index + 1}:8000`, workers, sessions: { preset: 'nemo-gym-resources' }, fleet })
        .start();
    }),
  );
  const playing = playEpisodes(() => dice.pick(hosts).url, { atOnce: sized(9, 32), more: () => !over });
  playing.catch(() => {});
  const faults = Array.from({ length: rounds }, () => Object.values(FAULTS)).flat();
  for (const [index, fault] of faults.entries()) {
    await servesAgain();
    await fault([hosts[index % 3], hosts[(index + 1) % 3]]);
  }
  await servesAgain();
  over = true;
  const { episodes, ...counts } = await playing;
  const workers = new Set(episodes.flatMap(({ owners }) => [...owners])).size;
  console.log(JSON.stringify({ faults: faults.length, episodes: episodes.length, ...counts, workers }));
} finally {
  over = true;
  for (const site of sites.reverse()) await site.dispose();
}
