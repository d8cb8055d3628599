import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { debianProgram, findProgram, python, valkey } from '../../scripts/tools.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const changedAtMs = (path) => fs.statSync(join(ROOT, path), { throwIfNoEntry: false })?.mtimeMs;

/** End-to-end tests run the CLI from dist/, which must not be older than its sources. */
function buildIfStale() {
  // Folders count too, since removing a file changes nothing but its folder.
  const sources = fs.readdirSync(join(ROOT, 'src'), { recursive: true }).map((path) => join('src', path));
  const editedAtMs = Math.max(...[...sources, 'src', 'tsconfig.json', 'scripts/build.js'].map(changedAtMs));
  // A build writes the first of these before anything else, and the second only if it succeeds.
  const [startedAtMs, finishedAtMs] = ['dist/admin/page/page.js', 'dist/admin/page/page.css'].map(changedAtMs);
  if (finishedAtMs !== undefined && startedAtMs > editedAtMs) return;
  console.error('dist/ is missing or older than src/, so it is built first.');
  execFileSync(process.execPath, [join(ROOT, 'scripts/build.js')], { stdio: 'inherit' });
}

/** Each gives variables that tell the tests where a program is. They run at once, since each may have to install it. */
const FINDERS = [
  async () => ({ PYTHON: await python() }),
  async () => ({ GRADIO_PYTHON: await python('python-gradio') }),
  async () => ({ APPS_PYTHON: await python('python-apps') }),
  async () => ({ CHROMIUM: process.env.CHROMIUM ?? findProgram('google-chrome') ?? (await debianProgram('chromium')) }),
  async () => ({ VALKEY: process.env.VALKEY ?? (await valkey()) }),
  async () => ({
    IP: await debianProgram('ip', 'iproute2'),
    OPENSSL: await debianProgram('openssl'),
    SOCKET_ACTIVATE: await debianProgram('systemd-socket-activate', 'systemd'),
    SYSTEMD_ANALYZE: await debianProgram('systemd-analyze', 'systemd'),
  }),
];

export default async function setup(project) {
  buildIfStale();
  project.onTestsRerun(buildIfStale);
  Object.assign(process.env, ...(await Promise.all(FINDERS.map((find) => find()))));
  process.env.PYTHONDONTWRITEBYTECODE = '1';
  // From Node 22 on, the many processes that tests start then share their compiled code.
  process.env.NODE_COMPILE_CACHE = join(ROOT, '.tools/compile-cache');
  fs.rmSync(process.env.NODE_COMPILE_CACHE, { recursive: true, force: true });
  // Tests bring their own certificates, and reading these would slow the start of every Node process.
  delete process.env.NODE_EXTRA_CA_CERTS;
}
