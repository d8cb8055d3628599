// A real valkey-server, or a sentinel, that lasts as long as its site.
import fs from 'node:fs';
import { createInterface } from 'node:readline';
import { Valkey } from 'iovalkey';
import { freePort } from './site.js';

export class Store {
  /** `client` has what a connection needs beyond the address. */
  constructor(site, { host = '127.0.0.1', flags = [], client = {} } = {}) {
    Object.assign(this, { site, host, flags, client });
  }

  async start(...more) {
    this.port ??= await freePort();
    const listen = this.client.tls ? ['--port', 0, '--tls-port', this.port] : ['--port', this.port];
    const quick = ['--save', '', '--repl-diskless-sync-delay', 0, '--dbfilename', `${this.port}.rdb`];
    fs.rmSync(`${this.site.dir}/${this.port}.rdb`, { force: true });
    return this.#run(
      [...listen, '--bind', this.host, '--protected-mode', 'no', ...quick, ...this.flags, ...more],
      /Ready to accept/,
    );
  }

  /** Starts a sentinel that watches `primary` under the name `main`. */
  async watch(primary) {
    this.port = await freePort();
    const file = `${this.site.dir}/sentinel-${this.port}.conf`;
    const watching = [
      `monitor main ${primary.host} ${primary.port} 1`,
      'down-after-milliseconds main 500',
      'failover-timeout main 2000',
    ];
    const lines = [
      `port ${this.port}`,
      `bind ${this.host}`,
      ...watching.map((line) => `sentinel ${line}`),
      ...this.flags,
    ];
    fs.writeFileSync(file, `${lines.join('\n')}\n`);
    return this.#run([file, '--sentinel'], /\+monitor/);
  }

  get address() {
    return `${this.host}:${this.port}`;
  }

  async call(...command) {
    const client = new Valkey({ host: this.host, port: this.port, retryStrategy: null, ...this.client });
    try {
      return await client.on('error', () => {}).call(...command);
    } finally {
      client.disconnect();
    }
  }

  async kill() {
    this.process.kill('SIGKILL');
    await this.process.exited;
  }

  async #run(args, ready) {
    const child = this.site.spawn([process.env.VALKEY, ...args.map(String)], { stdio: ['ignore', 'pipe', 'inherit'] });
    const lines = [];
    this.process = child;
    await new Promise((resolve, reject) => {
      createInterface({ input: child.stdout }).on('line', (line) => (ready.test(line) ? resolve() : lines.push(line)));
      child.on('close', () => reject(new Error(`the store did not start: ${lines.join('\n')}`)));
    });
    return this;
  }
}
