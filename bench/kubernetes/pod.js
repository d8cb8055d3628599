// Plays the kubelet for one pod: gives it a network namespace and its volumes, runs its container in the image,
// probes it, and ends it. All that it does comes from the pod's template. It sets no cgroup and no seccomp profile.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { environmentOf, portOf } from '../../test/support/manifests.js';
import { IMAGE, inContainer } from './image.js';

export const BRIDGE = 'pods';
export const ip = (words, wrapper = []) => run([...wrapper, 'ip', ...words.split(' ')]);
const run = ([program, ...args]) => execFileSync(program, args);
let podCount = 0;

export class Pod {
  name = `pod${++podCount}`;
  /** What the kubelet would have reported as gone wrong. */
  problems = [];
  #mounted = [];

  /** `cluster` has the app's directory, its manifests, and the path of an /etc/hosts that names the Services. */
  constructor(cluster, { spec }, address, extra = {}) {
    Object.assign(this, { cluster, spec, address, extra, container: spec.containers[0] });
    this.directory = join(cluster.directory, this.name);
    this.log = `${this.directory}.log`;
    fs.mkdirSync(this.directory);
  }

  async start() {
    this.holder = spawn('unshare', ['--net', 'sh', '-c', 'echo; exec cat'], { stdio: ['pipe', 'pipe', 'inherit'] });
    await once(this.holder.stdout, 'data');
    this.network = ['nsenter', `--net=/proc/${this.holder.pid}/ns/net`];
    // An address keeps its MAC from pod to pod, since nothing here tells the neighbours of a new one.
    const mac = `02:00:00:00:00:${this.address.split('.')[3].padStart(2, '0')}`;
    ip(`link add ${this.name} type veth peer name eth0 address ${mac} netns ${this.holder.pid}`);
    ip(`link set ${this.name} master ${BRIDGE} up`);
    for (const words of [`address add ${this.address}/24 dev eth0`, 'link set eth0 up', 'link set lo up'])
      ip(words, this.network);
    this.mounts = (this.container.volumeMounts ?? []).map((mount) => this.#makeVolume(mount));
    this.startContainer();
    return this;
  }

  #makeVolume({ name, mountPath, subPath = '', readOnly }) {
    const { configMap, emptyDir } = this.spec.volumes.find((volume) => volume.name === name);
    const path = join(this.directory, name);
    fs.mkdirSync(path);
    fs.chmodSync(path, 0o777);
    if (emptyDir?.medium === 'Memory') {
      run(['mount', '-t', 'tmpfs', '-o', `size=${emptyDir.sizeLimit.replace('i', '')}`, 'tmpfs', path]);
      this.#mounted.push(path);
    }
    const files = configMap ? this.cluster.manifests.find('ConfigMap', configMap.name).data : {};
    for (const [file, text] of Object.entries(files)) fs.writeFileSync(join(path, file), text, { mode: 0o644 });
    return [readOnly ? '--ro-bind' : '--bind', join(path, subPath), mountPath];
  }

  /** The command line that runs `command` with the container's user, environment and volumes. */
  #commandLine(command) {
    const { container, spec, extra } = this;
    const env = environmentOf(container, this.address, this.cluster.directory);
    return [
      ...this.network,
      ...inContainer({
        root: IMAGE,
        isReadOnly: container.securityContext.readOnlyRootFilesystem,
        mounts: [...this.mounts, ['--ro-bind', this.cluster.hosts, '/etc/hosts'], ...(extra.mounts ?? [])],
        env: { ...env, ...extra.env },
        cwd: container.workingDir,
        user: `${spec.securityContext.runAsUser}:${spec.securityContext.runAsGroup}`,
        command: command.map((word) => word.replace(/\$\((\w+)\)/g, (_, name) => env[name])),
      }),
    ];
  }

  startContainer() {
    const [program, ...args] = this.#commandLine([...this.container.command, ...(this.container.args ?? [])]);
    const log = fs.openSync(this.log, 'a');
    // Linux shares the CPU out by session where there are no cgroups, so each pod gets a session of its own.
    this.process = spawn(program, args, { stdio: ['ignore', log, log], detached: true });
    fs.closeSync(log);
    this.exited = once(this.process, 'exit').then(([code]) => code);
  }

  get isRunning() {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  /** Signals the container's PID 1, which is bubblewrap's only child. */
  signal(name) {
    const { pid } = this.process;
    const child = this.isRunning && Number(fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'));
    if (child) process.kill(child, name);
  }

  async #passes({ httpGet: { path, port }, timeoutSeconds = 1 }) {
    const url = `http://${this.address}:${portOf(this.container, port)}${path}`;
    const options = { signal: AbortSignal.timeout(timeoutSeconds * 1000), headers: { connection: 'close' } };
    return (await fetch(url, options).catch(() => undefined))?.ok;
  }

  /** Probes until `limit` failures in a row, or with `endsAtSuccess` until the first success. */
  async #probe(kind, endsAtSuccess, limit = this.container[kind].failureThreshold) {
    const probe = this.container[kind];
    for (let failures = 0; this.isRunning && !this.isTerminating; await sleep(probe.periodSeconds * 1000)) {
      failures = (await this.#passes(probe)) ? 0 : failures + 1;
      if (failures === 0 && endsAtSuccess) return true;
      if (failures === limit) return void this.problems.push(`${this.name} failed its ${kind}`);
    }
  }

  /** Resolves once the pod is ready. Its liveness is watched from then on. */
  async becomeReady() {
    const isReady = (await this.#probe('startupProbe', true)) && (await this.#probe('readinessProbe', true, 300));
    if (!isReady) throw new Error(`${this.name} did not become ready:\n${fs.readFileSync(this.log, 'utf8')}`);
    void this.#probe('livenessProbe', false);
  }

  /** SIGTERM, and SIGKILL after the grace period. Gives the seconds that the pod took. */
  async terminate() {
    const startMs = performance.now();
    this.isTerminating = true;
    this.signal('SIGTERM');
    const timer = setTimeout(() => this.signal('SIGKILL'), (this.spec.terminationGracePeriodSeconds ?? 30) * 1000);
    const code = await this.exited;
    const seconds = (performance.now() - startMs) / 1000;
    clearTimeout(timer);
    if (code !== 0) this.problems.push(`${this.name} exited with ${code}`);
    await this.remove();
    return seconds;
  }

  async remove() {
    if (this.isRemoved) return;
    this.isRemoved = true;
    this.signal('SIGKILL');
    await this.exited;
    ip(`link delete ${this.name}`);
    this.holder.stdin.end();
    for (const path of this.#mounted) run(['umount', path]);
  }
}
