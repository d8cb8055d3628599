// Two workers, and any of the proxies in front of them.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { python } from '../scripts/tools.js';
import { freePort, Site, waitFor } from '../test/support/site.js';
import { answers, haproxyCommand, nginxCommand } from './peers.js';
import { family } from './usage.js';

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

const GATEWAYS = {
  'session-gateway': {},
  'runtime_dir: tmpfs': {},
  'engine: general': { engine: 'general' },
  'fronts: 2': { fronts: 2 },
  'recover: replay': { sessions: { recover: 'replay', replay: { budget: '16GiB' } } },
};
const OTHERS = {
  HAProxy: haproxyCommand,
  nginx: nginxCommand,
  'http-proxy': (_, port, sockets) => [
    process.execPath,
    '--no-deprecation',
    here('plain-http-proxy.js'),
    port,
    ...sockets,
  ],
  async 'uvicorn + aiohttp'(site, port, sockets) {
    Object.assign(site.env, { SOCKETS: sockets.join(' '), PYTHONDONTWRITEBYTECODE: '1' });
    const flags = '--log-level critical --lifespan off --timeout-keep-alive 600 --timeout-graceful-shutdown 0';
    return [
      await python(),
      '-m',
      'uvicorn',
      '--app-dir',
      here('.'),
      'forwarder:app',
      '--port',
      port,
      ...flags.split(' '),
    ];
  },
};
export const PROXIES = [...Object.keys(GATEWAYS), ...Object.keys(OTHERS)];

export class Rig {
  #sites = new Set();

  /** `command` takes a worker's socket and name. */
  async startWorkers(command = (path, name) => [process.execPath, here('stub-worker.js'), path, name]) {
    const site = this.#newSite();
    this.sockets = ['a', 'b'].map((name) => `${site.dir}/${name}.sock`);
    for (const [index, path] of this.sockets.entries()) site.spawn(command(path, `w${index}`), { stdio: 'inherit' });
    await waitFor(() => this.sockets.every((path) => fs.existsSync(path)));
  }

  /** A gateway has its default configuration, and by default the Gym preset, which has every guarantee on. */
  async start(
    name,
    { preset = 'nemo-gym-resources', config = {}, nodeOptions = process.env.GATEWAY_NODE_OPTIONS } = {},
  ) {
    const site = this.#newSite(name.includes('tmpfs') ? '/dev/shm' : undefined);
    const port = await freePort();
    let child;
    if (GATEWAYS[name]) {
      if (nodeOptions) site.env.NODE_OPTIONS = nodeOptions;
      const workers = { addresses: this.sockets.map((path) => `unix:${path}`) };
      site.configure({ listen: port, workers, sessions: { preset } }).configure(GATEWAYS[name]).configure(config);
      child = (await site.start()).gateway;
    } else {
      child = site.spawn(await OTHERS[name](site, port, this.sockets, preset), { stdio: 'inherit' });
      await Promise.race([answers(port), child.exited.then(() => Promise.reject(new Error(`${name} exited`)))]);
    }
    const stop = () => this.#sites.delete(site) && site.dispose();
    return {
      name,
      preset,
      site,
      stop,
      address: { host: '127.0.0.1', port },
      pids: family(child.pid),
      routed: name in GATEWAYS || name === 'HAProxy',
    };
  }

  async dispose() {
    for (const site of [...this.#sites].reverse()) await site.dispose();
  }

  #newSite(parent) {
    const site = new Site(parent);
    this.#sites.add(site);
    return site;
  }
}
