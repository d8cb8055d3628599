// npm run bench:rollout -- [gym|mcp] [--per-session] [--rounds 10] [--clients 16] [--faults] [--logs DIR]
// Plays rolling updates of what `init --kubernetes` writes, in the image of bench:image, under load. It needs root, and
// runs in a network namespace of its own. It fails if a session is wrong or lost, or a pod does not end in time.
//
// HAProxy plays the Service for half of the clients, by passing TCP on, and an ingress for the other half. It learns that
// a pod is leaving only from the readiness probe, which is later than a cluster would tell it.
// --per-session adds per_session and preload, and checks each session's face-down card.
// --faults restarts the store as the first pod of each round gets its SIGTERM, as when a node with both is drained.
// Gym's new sessions get 503 meanwhile, and then count as turned away.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { parse, stringify } from 'yaml';
import { debianProgram, valkey } from '../../scripts/tools.js';
import { send } from '../../test/support/client.js';
import { portOf, readManifests } from '../../test/support/manifests.js';
import { Site, waitFor } from '../../test/support/site.js';
import { IMAGE, IMAGE_PATH } from './image.js';
import { APPS } from './players.js';
import { BRIDGE, ip, Pod } from './pod.js';

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'per-session': { type: 'boolean' },
    faults: { type: 'boolean' },
    rounds: { type: 'string', default: '10' },
    clients: { type: 'string', default: '16' },
    logs: { type: 'string' },
  },
});
const app = APPS[positionals[0] ?? 'gym'];
assert(app, `the app must be one of ${Object.keys(APPS)}`);
assert(fs.existsSync(IMAGE), 'run "npm run bench:image" first');

const NETWORK = '10.3.0';
const STORE_ADDRESS = `${NETWORK}.99`;
/** There are few, so that a new pod often has the address of one that has left. */
const ADDRESSES = Array.from({ length: 8 }, (_, index) => `${NETWORK}.${index + 1}`);
const freeAddresses = [...ADDRESSES];
const BALANCERS = { tcp: 8081, http: 8082 };

async function writeManifests(site) {
  const command = ['uvicorn', `${app.module}:app`, '--uds', '{socket}', '--log-level', 'warning'];
  assert.equal((await site.cli('init', '--kubernetes', '--preset', app.preset, '--', ...command)).code, 0);
  const file = join(site.dir, 'kubernetes/gateway.yaml');
  const config = parse(fs.readFileSync(file, 'utf8'));
  config.sessions.routes = [{ ...app.peek, replay: 'skip' }];
  if (options['per-session']) Object.assign(config.workers, { count: undefined, per_session: true, preload: true });
  fs.writeFileSync(file, stringify(config));
  return readManifests(site.dir);
}

async function startBalancer(site, container) {
  const { httpGet, periodSeconds, timeoutSeconds, failureThreshold } = container.readinessProbe;
  const check = `check port ${portOf(container, httpGet.port)} inter ${periodSeconds}s fall ${failureThreshold} rise 1`;
  const listeners = Object.entries(BALANCERS).map(
    ([mode, port]) => `listen ${mode}
  mode ${mode}
  bind 127.0.0.1:${port}
  option httpchk
  http-check send meth GET uri ${httpGet.path} hdr Host localhost
${ADDRESSES.map((address) => `  server ${address} ${address}:${portOf(container, 'http')} ${check}`).join('\n')}`,
  );
  const timeouts = Object.entries({ connect: 5, client: 3600, server: 3600, check: timeoutSeconds });
  const defaults = ['retries 0', 'balance roundrobin', ...timeouts.map(([name, limit]) => `timeout ${name} ${limit}s`)];
  const file = join(site.dir, 'haproxy.cfg');
  fs.writeFileSync(file, `global\n  maxconn 2000\ndefaults\n  ${defaults.join('\n  ')}\n${listeners.join('\n')}\n`);
  site.spawn([await debianProgram('haproxy'), '-db', '-q', '-f', file], { stdio: 'inherit' });
  // HAProxy takes every address for alive until its first check.
  for (const port of Object.values(BALANCERS)) {
    const isReady = async () => (await send(`http://127.0.0.1:${port}`, '/readyz').catch(() => ({}))).status < 500;
    await waitFor(async () => (await Promise.all(ADDRESSES.map(isReady))).every(Boolean));
  }
}

const site = new Site();
const everyPod = [];
const counts = { right: 0, wrong: 0, lost: 0, turnedAway: 0, moved: 0, resent: 0 };
const exitSeconds = [];
let isOver = false;

async function playOn(url) {
  while (!isOver) {
    try {
      counts[(await app.play(url, options['per-session'], counts)) ? 'right' : 'wrong']++;
    } catch (error) {
      counts[options.faults && error.message.startsWith('/seed_session: 503') ? 'turnedAway' : 'lost']++;
      console.error(new Date().toISOString(), url, error.message, error.cause ?? '');
      await sleep(500);
    }
  }
}

try {
  const cluster = { directory: site.dir, manifests: await writeManifests(site), hosts: join(site.dir, 'hosts') };
  const deployment = cluster.manifests.find('Deployment').spec;
  const storeSet = cluster.manifests.find('StatefulSet', 'session-gateway-store').spec;
  assert.deepEqual(deployment.strategy.rollingUpdate, { maxSurge: 1, maxUnavailable: 0 });
  fs.writeFileSync(cluster.hosts, `127.0.0.1 localhost\n${STORE_ADDRESS} ${storeSet.serviceName}\n`);
  const valkeyPrefix = dirname(dirname(fs.realpathSync(await valkey())));
  const withValkey = { mounts: [['--ro-bind', valkeyPrefix, '/mnt']], env: { PATH: `/mnt/bin:${IMAGE_PATH}` } };
  ip('link set lo up');
  ip(`link add ${BRIDGE} address 02:00:00:00:01:00 type bridge`);
  ip(`address add ${NETWORK}.254/24 dev ${BRIDGE}`);
  ip(`link set ${BRIDGE} up`);

  const startPod = async (...args) => {
    const pod = await new Pod(cluster, ...args).start();
    everyPod.push(pod);
    return pod;
  };
  const startStore = () => startPod(storeSet.template, STORE_ADDRESS, withValkey);
  const startGateway = async () => {
    const pod = await startPod(deployment.template, await waitFor(() => freeAddresses.shift(), 120_000));
    await pod.becomeReady();
    await sleep(deployment.minReadySeconds * 1000);
    return pod;
  };
  // As on a first `kubectl apply`, the gateways do not wait for the store.
  const starting = Promise.all(Array.from({ length: deployment.replicas }, startGateway));
  let [store, pods] = await Promise.all([sleep(5000).then(startStore), starting]);
  await startBalancer(site, deployment.template.spec.containers[0]);
  const urls = Object.values(BALANCERS).map((port) => `http://127.0.0.1:${port}`);
  const playing = Array.from({ length: Number(options.clients) }, (_, index) => playOn(urls[index % urls.length]));

  const leaving = [];
  for (let round = 1; round <= Number(options.rounds); round++) {
    for (const [index, old] of pods.entries()) {
      pods[index] = await startGateway();
      // Like a Deployment's controller, this goes on without waiting for the old pod to exit.
      const leave = async () => {
        exitSeconds.push(await old.terminate());
        freeAddresses.push(old.address);
      };
      leaving.push(leave());
      if (options.faults && index === 0) {
        await store.terminate();
        store = await sleep(5000).then(startStore);
      }
    }
    console.log(`round ${round}: ${JSON.stringify(counts)}`);
  }
  await Promise.all(leaving);
  isOver = true;
  await Promise.all(playing);
  const problems = everyPod.flatMap((pod) => pod.problems);
  const slowestExitSeconds = Math.round(Math.max(...exitSeconds));
  console.log(JSON.stringify({ replaced: exitSeconds.length, ...counts, slowestExitSeconds, problems }));
  if (counts.wrong + counts.lost + problems.length > 0 || counts.moved === 0) process.exitCode = 1;
} finally {
  isOver = true;
  for (const pod of everyPod) {
    await pod.remove();
    if (options.logs) fs.cpSync(pod.log, join(options.logs, `${pod.name}.log`));
  }
  await site.dispose();
}
