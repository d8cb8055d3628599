import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { basename, dirname } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { send } from '../support/client.js';
import { freePort, NODE_WORKER, ROOT } from '../support/site.js';
import { newSite } from '../support/sites.js';

const run = promisify(execFile);
const readme = fs.readFileSync(`${ROOT}/README.md`, 'utf8');
const block = (language, text) =>
  [...readme.matchAll(/```(\w+)\n(.*?)```/gs)].find(([, kind, code]) => kind === language && code.includes(text))[2];

test("the demo prints commands that show a session on its worker, and the session's owner file", async () => {
  const site = newSite();
  const env = { ...site.env, PORT: String(await freePort()), RUNTIME_DIR: site.runtimeDir };
  const demo = site.spawn([process.execPath, `${ROOT}/demo/start.js`], { env, stdio: ['ignore', 'pipe', 'inherit'] });
  let printed = '';
  demo.stdout.on('data', (data) => {
    printed += data;
  });
  await expect.poll(() => printed).toContain('Ctrl-C');
  const commands = printed.match(/^ {2}(curl|cat) .*/gm).join('\n');
  const { stdout } = await run('sh', ['-ec', commands], { cwd: site.dir, env: { ...env, no_proxy: '*' } });
  const [first, second, file] = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(second).toEqual({ ...first, count: 2 });
  expect(file).toMatchObject({ session_id: first.session, state: 'open' });
});

test("the packed package runs the README's example, and its library entry routes", async () => {
  const site = newSite();
  // npm 10 runs `prepare` even with --ignore-scripts, which would rebuild dist/ under the other tests.
  const copy = `${site.dir}/copy`;
  fs.cpSync(ROOT, copy, { recursive: true, filter: (path) => !/^(node_modules|\.tools|\.git)$/.test(basename(path)) });
  const { scripts, ...manifest } = JSON.parse(fs.readFileSync(`${copy}/package.json`, 'utf8'));
  fs.writeFileSync(`${copy}/package.json`, JSON.stringify(manifest));
  const packed = await run('npm', ['pack', '--dry-run', '--json'], { cwd: copy });
  const home = `${site.dir}/node_modules/session-gateway`;
  for (const { path } of JSON.parse(packed.stdout)[0].files) fs.cpSync(`${ROOT}/${path}`, `${home}/${path}`);
  // The installed package can import only the dependencies that it declares.
  for (const name of Object.keys(JSON.parse(fs.readFileSync(`${home}/package.json`, 'utf8')).dependencies)) {
    fs.mkdirSync(dirname(`${site.dir}/node_modules/${name}`), { recursive: true });
    fs.symlinkSync(`${ROOT}/node_modules/${name}`, `${site.dir}/node_modules/${name}`);
  }

  const port = await freePort();
  fs.rmSync(site.file);
  fs.writeFileSync(`${site.dir}/app.py`, block('python', 'FastAPI'));
  const command = block('sh', 'session-gateway run')
    .trim()
    .replace('session-gateway run', `exec node ${home}/bin/session-gateway.js run --listen ${port}`);
  const gateway = site.spawn(['sh', '-c', command.replace('uvicorn', `${process.env.PYTHON} -m uvicorn`)]);
  const visit = (cookie) => send(`http://127.0.0.1:${port}`, '/visit', { headers: cookie ? { cookie } : {} });
  await expect.poll(() => visit(), { timeout: 60_000 }).toMatchObject({ status: 200 });
  const { cookie } = await visit();
  for (const visits of [2, 3, 4, 5]) expect((await visit(cookie)).json).toEqual({ visits });
  gateway.kill();
  await gateway.exited;

  const program = `
    import { readOwners, startGateway } from 'session-gateway';
    const gateway = await startGateway({ listen: 0, fronts: 2, runtime_dir: 'lib', workers: { command: ${JSON.stringify(NODE_WORKER)} } }, { log() {} });
    const reply = await fetch('http://' + gateway.address, { headers: { 'x-session-id': 'a' } });
    console.log(JSON.stringify([(await reply.json()).worker, readOwners('lib')[0].owner]));
    await gateway.stop();`;
  const { stdout, stderr } = await run(process.execPath, ['--input-type=module', '-e', program], {
    cwd: site.dir,
    env: site.env,
  });
  const [worker, owner] = JSON.parse(stdout);
  expect([owner, stderr]).toEqual([worker, '']);
});
