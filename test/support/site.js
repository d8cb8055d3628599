// A directory with a config file, and the real CLI or library run on it. Benchmarks use it too, under plain Node, so it
// imports from dist/. The tests' global setup keeps dist/ up to date.
import { execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { ask } from '../../dist/admin/control.js';
import { tryPort } from '../../dist/system/ports.js';
import { identify } from '../../dist/system/process-identity.js';
import { send } from './client.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const BIN = join(ROOT, 'bin/session-gateway.js');
export const FIXTURES = join(ROOT, 'test/fixtures');
export const NODE_WORKER = [process.execPath, join(FIXTURES, 'worker.cjs'), '{socket}'];

export const sha256 = (text) => createHash('sha256').update(text).digest('hex');
export const isAlive = (pid) => identify(pid) !== undefined;

const PORTS_EACH = 2000;
let portsTried = Math.floor(Math.random() * PORTS_EACH);

/**
 * Picks a port below the system's own range, so that no outgoing connection takes the port before it is bound.
 * Test files that run at the same time pick from ranges of their own, for the same reason.
 */
export async function freePort() {
  const first = 10_000 + (Number(process.env.VITEST_POOL_ID ?? 0) % 11) * PORTS_EACH;
  for (;;) {
    const port = await tryPort('127.0.0.1', first + (portsTried++ % PORTS_EACH)).catch(() => undefined);
    if (port) return port;
  }
}

export function uvicorn(app, ...flags) {
  const quiet = ['--log-level', 'warning'];
  return [process.env.PYTHON, '-m', 'uvicorn', '--app-dir', FIXTURES, app, '--uds', '{socket}', ...quiet, ...flags];
}

/** Looks often at first and then less often, since looking takes CPU from the processes that are waited for. */
export async function waitFor(condition, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  for (let pauseMs = 10; ; pauseMs = Math.min(pauseMs * 1.5, 150)) {
    const value = await condition();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${condition}`);
    await sleep(pauseMs);
  }
}

function merge(base, changes) {
  const isSection = (value) => typeof value === 'object' && value !== null && !Array.isArray(value);
  const merged = { ...base };
  for (const [key, value] of Object.entries(changes)) {
    merged[key] = isSection(value) && isSection(base[key]) ? merge(base[key], value) : value;
  }
  return merged;
}

export class Site {
  config = {};
  /** The log lines of every run, parsed. */
  logs = [];
  stderr = '';
  /** A command that `run` is started under, such as one that enters a network namespace. */
  wrapper = [];
  /** The CLI's program, which a test can point at another copy of the package. */
  bin = BIN;
  #processes = [];
  #embedded;

  constructor(parent = tmpdir()) {
    this.dir = fs.realpathSync(fs.mkdtempSync(join(parent, 'sg-')));
    this.file = join(this.dir, 'gateway.yaml');
    this.runtimeDir = join(this.dir, '.session-gateway');
    this.env = { ...process.env, FIXTURE_DIR: this.dir };
  }

  configure(changes) {
    this.config = merge(this.config, changes);
    fs.writeFileSync(`${this.file}.new`, stringify(this.config));
    fs.renameSync(`${this.file}.new`, this.file);
    return this;
  }

  /** Starts any program, to be ended with the site. */
  spawn([program, ...args], options = {}) {
    const child = spawn(program, args, { cwd: this.dir, env: this.env, stdio: 'ignore', ...options });
    child.exited = once(child, 'exit');
    this.#processes.push(child);
    return child;
  }

  launch(args = []) {
    const child = this.spawn([...this.wrapper, process.execPath, this.bin, 'run', ...args], {
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    child.stderr.on('data', (data) => {
      this.stderr += data;
    });
    child.listening = new Promise((resolve) => {
      createInterface({ input: child.stdout }).on('line', (text) => {
        const line = JSON.parse(text);
        this.logs.push(line);
        if (line.msg === 'listening') resolve(line.listen);
      });
      child.on('close', () => resolve(undefined));
    });
    return child;
  }

  async start(args) {
    if (!args && this.config.listen === undefined) this.configure({ listen: await freePort() });
    this.gateway = this.launch(args);
    const address = await this.gateway.listening;
    if (!address) throw new Error(`the gateway did not start: ${this.stderr}`);
    return this.#listensOn(address);
  }

  /**
   * Starts the gateway in this process, through the library entry, for a tenth of the CPU that `start` takes. Its sockets,
   * files and workers are as real, and commands reach it. It has one front and does not reload, and no test can signal it.
   */
  async embed() {
    const { startGateway } = await import('../../dist/index.js');
    if (this.config.listen === undefined) this.configure({ listen: await freePort() });
    // The workers would otherwise inherit only this process's environment.
    const own = Object.fromEntries(Object.entries(this.env).filter(([name, value]) => process.env[name] !== value));
    const config = this.config.workers.command ? merge({ workers: { env: own } }, this.config) : this.config;
    this.#embedded = await startGateway(config, { baseDir: this.dir, log: (line) => this.logs.push(JSON.parse(line)) });
    return this.#listensOn(this.#embedded.address);
  }

  #listensOn(address) {
    this.address = address;
    this.url = `http://${address}`;
    this.port = Number(address.split(':').at(-1));
    return this;
  }

  /** Stops the gateway, however it was started, without the cost of starting the CLI. */
  async stop({ keepWorkers = false } = {}) {
    await this.command({ command: 'stop', keepWorkers });
    await Promise.all([this.#embedded?.stopped, this.gateway?.exited]);
  }

  async kill() {
    this.gateway.kill('SIGKILL');
    await this.gateway.exited;
  }

  /** A call's mark is cleared just after its client has the reply, and a kill in between leaves the call in doubt. */
  async killAtRest() {
    const isMarked = (hash) => fs.readFileSync(`${this.runtimeDir}/in-flight`, 'latin1').includes(hash);
    await waitFor(() => !this.ownerFiles().some(isMarked));
    await this.kill();
  }

  cli(...args) {
    return new Promise((resolve) => {
      const options = { cwd: this.dir, env: this.env, maxBuffer: 1 << 28 };
      const child = execFile(process.execPath, [this.bin, ...args], options, (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, stdout, stderr, json: () => JSON.parse(stdout) }),
      );
      child.exited = once(child, 'exit');
      this.#processes.push(child);
    });
  }

  send(path, options) {
    return send(this.url, path, options);
  }

  /** Gives the gateway a command as the CLI would, without the cost of starting the CLI. */
  command(command) {
    return ask(this.runtimeDir, command);
  }

  status() {
    return this.command({ command: 'status' });
  }

  async workers() {
    return (await this.status()).workers;
  }

  async killWorker(id) {
    process.kill((await this.workers()).find((worker) => worker.id === id).pid, 'SIGKILL');
    await waitFor(async () => (await this.workers()).every((worker) => worker.id !== id));
  }

  ownerPath(id) {
    return join(this.runtimeDir, 'session-owners', sha256(id));
  }

  owner(id) {
    try {
      return JSON.parse(fs.readFileSync(this.ownerPath(id), 'utf8'));
    } catch {
      return undefined;
    }
  }

  ownerFiles() {
    return fs.readdirSync(join(this.runtimeDir, 'session-owners'));
  }

  logged(pattern) {
    return this.logs.filter(({ msg }) => pattern.test(msg));
  }

  /** What the fixture workers have seen. */
  events(filter = {}) {
    const path = join(this.dir, 'events');
    const lines = fs.existsSync(path) ? fs.readFileSync(path, 'utf8').split('\n').slice(0, -1) : [];
    return lines
      .map((line) => JSON.parse(line))
      .filter((event) => Object.entries(filter).every(([key, value]) => event[key] === value));
  }

  /** Lets the fixture workers finish the requests that they hold because of `x-gate: NAME`. */
  openGate(name) {
    fs.writeFileSync(join(this.dir, `gate-${name}`), '');
  }

  async dispose() {
    const running = this.#processes.filter((child) => child.exitCode === null && child.signalCode === null);
    for (const child of running) child.kill('SIGCONT');
    await this.#embedded?.stop({ timeoutMs: 0 });
    await ask(this.runtimeDir, { command: 'stop', keepWorkers: false, timeoutMs: 0 }).catch(() => {});
    for (const child of running) child.kill('SIGTERM');
    const stubborn = setTimeout(() => running.map((child) => child.kill('SIGKILL')), 15_000);
    await Promise.allSettled(running.map((child) => child.exited));
    clearTimeout(stubborn);
    const records = join(this.runtimeDir, 'workers');
    if (fs.existsSync(records) && fs.readdirSync(records).length > 0)
      await this.cli('stop', '--runtime-dir', this.runtimeDir, '-c', join(FIXTURES, 'empty.yaml'));
    // The directory is moved first, since a killed gateway's watchdog could write into it while it is being emptied.
    fs.renameSync(this.dir, `${this.dir}.gone`);
    fs.rmSync(`${this.dir}.gone`, { recursive: true, force: true, maxRetries: 5 });
  }
}
