// What docs/deploying.md offers. The checks that need an API server, an image or several hosts are in bench/kubernetes/.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import https from 'node:https';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { WebSocket } from 'ws';
import { loadConfig } from '../../src/config/load.js';
import { presetNames } from '../../src/config/preset-files.js';
import { connect } from '../support/client.js';
import { runCommand } from '../support/commands.js';
import { environmentOf, portOf, readManifests } from '../support/manifests.js';
import { freePort, ROOT, waitFor } from '../support/site.js';
import { embed, newSite } from '../support/sites.js';

async function initKubernetes(flags: string[] = [], podIp = '10.0.0.7', site = newSite()) {
  const { stdout } = await runCommand(site, 'init', '--kubernetes', ...flags);
  const manifests = readManifests(site.dir);
  const pod = manifests.find('Deployment').spec.template.spec;
  const [container] = pod.containers;
  const config = loadConfig(`${site.dir}/kubernetes/gateway.yaml`, {}, environmentOf(container, podIp, site.dir));
  return { site, stdout, manifests, pod, container, config };
}

test.each([...presetNames(), 'none'])(
  'init --kubernetes writes a config for %s that draws no warning',
  async (preset) => {
    const { config } = await initKubernetes(['--preset', preset]);
    expect([config.preset, config.policy.recovery?.rebuilds]).toEqual([preset, true]);
    expect(config.warnings.filter((warning) => !warning.includes('PATH'))).toEqual([]);
  },
);

test.each(['10.0.0.7', 'fd00::7'])('the config of a pod at %s agrees with the manifests', async (podIp) => {
  const { site, manifests, pod, container, config } = await initKubernetes([], podIp);
  const { fleet, admin, workers } = config;
  expect([config.listen, fleet.listen, admin.listen]).toEqual(
    ['http', 'fleet', 'admin'].map((name) => ({ host: '0.0.0.0', port: portOf(container, name) })),
  );
  expect(fleet.advertise).toEqual({ host: podIp, port: fleet.listen.port });
  expect(pod.terminationGracePeriodSeconds * 1000).toBeGreaterThan(
    fleet.drainOnSignalMs + config.stopTimeoutMs + workers.stopTimeoutMs,
  );

  const mountOf = (path) => container.volumeMounts.find(({ mountPath }) => mountPath === path);
  const { emptyDir } = pod.volumes.find(({ name }) => name === mountOf(dirname(config.runtimeDir)).name);
  expect(Number(emptyDir.sizeLimit.replace('Mi', '')) * 2 ** 20).toBeGreaterThan(config.policy.recovery.budgetBytes);
  expect(manifests.find('ConfigMap').data).toHaveProperty([
    mountOf(join(container.workingDir, 'gateway.yaml')).subPath,
  ]);

  const [valkey] = manifests.find('StatefulSet', fleet.store.host).spec.template.spec.containers;
  expect(manifests.find('Service', fleet.store.host).spec.ports[0].port).toBe(fleet.store.port);
  expect(environmentOf(valkey, podIp, site.dir)).toEqual({ STORE_PASSWORD: fleet.store.password });
  expect(manifests.objects.map(({ kind }) => kind)).not.toContain('Secret');

  const { runAsUser, runAsGroup } = pod.securityContext;
  expect(fs.readFileSync(`${site.dir}/Dockerfile`, 'utf8')).toContain(`USER ${runAsUser}:${runAsGroup}\n`);
});

test('init --kubernetes takes a command as it is, and replaces no file', async () => {
  const site = newSite();
  fs.writeFileSync(`${site.dir}/Dockerfile`, 'mine');
  const before = fs.readFileSync(site.file, 'utf8');
  const command = ['run', `a: \${b} $&  preset: PRESET`, '{port}'];
  expect((await site.cli('init', '--kubernetes', '--', ...command)).stdout).toMatch(/^Kept Dockerfile, which exists/m);
  const { stdout, config } = await initKubernetes(['--preset', 'mcp'], undefined, site);
  expect(stdout).not.toContain('Wrote');
  expect(stdout).toMatch(/The pods do not read .*gateway.yaml/);
  expect([config.preset, config.workers.command]).toEqual(['header', command]);
  expect((await runCommand(site, 'init', '--kubernetes', '--force')).code).toBe(1);
  expect([`${site.dir}/Dockerfile`, site.file].map((path) => fs.readFileSync(path, 'utf8'))).toEqual(['mine', before]);
});

async function startNginx(site) {
  const port = await freePort();
  const options =
    '-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync(process.env.OPENSSL, ['req', ...options.split(' ')], { cwd: site.dir, stdio: 'ignore' });
  const recipe = /```nginx\n(.*?)```/s
    .exec(fs.readFileSync(`${ROOT}/docs/deploying.md`, 'utf8'))[1]
    .replace('127.0.0.1:8000', site.address)
    .replace('listen 443', `listen 127.0.0.1:${port}`)
    .replaceAll('/etc/ssl/app', site.dir);
  const paths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  const main = 'daemon off; master_process off; pid nginx.pid; events {}';
  fs.writeFileSync(`${site.dir}/nginx.conf`, `${main} http { access_log off; ${paths.join(' ')}\n${recipe}}`);
  site.spawn([process.env.NGINX_PROGRAM, '-e', 'stderr', '-p', site.dir, '-c', 'nginx.conf'], { stdio: 'inherit' });
  (await waitFor(() => connect(port).catch(() => false))).destroy();
  return { host: `127.0.0.1:${port}`, ca: fs.readFileSync(`${site.dir}/cert.pem`) };
}

test("the manual's nginx serves TLS, and passes on sessions, uploads, streams and WebSockets", async () => {
  const site = await embed({ trusted_proxies: ['127.0.0.1'] });
  const { host, ca } = await startNginx(site);
  const session = { 'x-session-id': 'one' };
  const open = (path, method, headers = {}) =>
    https.request(`https://${host}${path}`, { ca, method, agent: false, headers: { ...session, ...headers } });
  const replyTo = async (request) => (await once(request, 'response'))[0];

  const forged = { 'x-forwarded-for': '10.9.9.9', 'x-forwarded-proto': 'ftp', forwarded: 'for=10.9.9.9' };
  const inspected = await replyTo(open('/inspect', 'POST', forged).end(Buffer.alloc(2 ** 21)));
  const { headers, worker } = JSON.parse(Buffer.concat(await inspected.toArray()).toString());
  expect(headers).toMatchObject({ host, 'x-forwarded-proto': 'https', 'content-length': String(2 ** 21) });
  expect(JSON.stringify(headers)).not.toContain('10.9.9.9');

  // The stream never ends, so its first event arrives only if nothing buffers it.
  const events = await replyTo(open('/events', 'GET').end());
  expect([String((await once(events, 'data'))[0]), events.headers['x-ng-session-owner']]).toEqual([
    'data: first\n\n',
    worker,
  ]);
  events.destroy();

  const socket = new WebSocket(`wss://${host}/`, { ca, headers: session });
  await once(socket, 'open');
  socket.send('hello');
  expect(String((await once(socket, 'message'))[0])).toBe('hello');
  socket.terminate();
  expect(site.events({ event: 'websocket' })).toMatchObject([{ worker }]);
});
