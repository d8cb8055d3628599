// Plays the gateway's part towards the real preloader.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { send } from '../support/client.js';
import { FIXTURES, isAlive, ROOT, waitFor } from '../support/site.js';

const PYTHON = process.env.PRELOAD_PYTHON ?? process.env.PYTHON;
export const UVICORN = ['-m', 'uvicorn', 'console:app', '--port', '0'];

/** Runs Python with `args`. `atImport` and `atStartup` are code for test/fixtures/preload/console.py. */
class Importer {
  dir = fs.mkdtempSync(`${tmpdir()}/sg-preload-`);
  tmp = `${this.dir}/tmp`;
  messages = [];
  forkCount = 0;

  constructor({ args = UVICORN, atImport = '', atStartup = '', late = [], env = {}, files = {} } = {}) {
    fs.mkdirSync(this.tmp);
    fs.cpSync(`${FIXTURES}/preload`, this.dir, { recursive: true });
    for (const [name, text] of Object.entries(files)) {
      fs.mkdirSync(dirname(`${this.dir}/${name}`), { recursive: true });
      fs.writeFileSync(`${this.dir}/${name}`, text);
    }
    const log = fs.openSync(`${this.dir}/import.log`, 'a');
    this.process = spawn(PYTHON, args, {
      cwd: this.dir,
      detached: true,
      stdio: ['ignore', log, log, 'pipe'],
      env: {
        ...process.env,
        ...env,
        AT_IMPORT: atImport,
        AT_STARTUP: atStartup,
        TMPDIR: this.tmp,
        FORWARDED_ALLOW_IPS: '*',
        PYTHONPATH: `${ROOT}/python/preload:${this.dir}/lib`,
        SESSION_GATEWAY_PRELOAD: JSON.stringify({ fd: 3, late }),
      },
    });
    fs.closeSync(log);
    this.exited = once(this.process, 'exit');
    this.channel = this.process.stdio[3];
    createInterface(this.channel).on('line', (line) => this.messages.push(JSON.parse(line)));
  }

  read(name) {
    return fs.readFileSync(`${this.dir}/${name}`, 'utf8');
  }

  message(matches = () => true) {
    return waitFor(() => {
      const found = this.messages.find(matches);
      if (!found && this.channel.closed) throw new Error(`The importer is gone: ${this.read('import.log')}`);
      return found;
    });
  }

  async fork(fields = {}) {
    const first = await this.message();
    if (first.type !== 'imported') throw new Error(first.message);
    const id = `w${++this.forkCount}`;
    const dir = `${this.dir}/${id}`;
    fs.mkdirSync(dir);
    fs.writeFileSync(`${dir}.log`, '');
    const request = { id, socket: `${dir}.sock`, log: `${dir}.log`, cwd: dir, seed: null, ...fields };
    this.channel.write(`${JSON.stringify({ ...request, env: { TMPDIR: dir, ...fields.env } })}\n`);
    const call = (body, headers) => send('http://worker', '/', { socketPath: request.socket, body, headers });
    return {
      ...(await this.message((message) => message.id === id)),
      dir,
      call,
      run: async (code) => (await call(code, { 'x-ng-session-owner': id })).json,
      probe: async (code) => (await call(code)).json,
      log: () => this.read(`${id}.log`),
      exit: () => this.message((message) => message.id === id && message.type === 'exited'),
    };
  }

  async dispose() {
    const pids = [this.process.pid, ...this.messages.map(({ pid }) => pid)].filter((pid) => pid && isAlive(pid));
    for (const pid of pids) process.kill(-pid, 'SIGKILL');
    await waitFor(() => !pids.some(isAlive));
    fs.rmSync(this.dir, { recursive: true });
  }
}

/** An import that lasts for one test. */
export function startImport(options) {
  const importer = new Importer(options);
  onTestFinished(() => importer.dispose());
  return importer;
}

/** Gives a function that gives the import which the tests of one group share. */
export function sharedImport(options) {
  let importer: Importer;
  beforeAll(() => {
    importer = new Importer(options);
  });
  afterAll(() => importer.dispose());
  return () => importer;
}
