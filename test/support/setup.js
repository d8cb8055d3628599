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

export default function setup(project) {
  buildIfStale();
  project.onTestsRerun(buildIfStale);
  process.env.PYTHON = python();
  process.env.GRADIO_PYTHON = python('python-gradio');
  process.env.APPS_PYTHON = python('python-apps');
  process.env.CHROMIUM ??= findProgram('google-chrome') ?? debianProgram('chromium');
  process.env.VALKEY ??= valkey();
  process.env.IP = debianProgram('ip', 'iproute2');
  process.env.OPENSSL = debianProgram('openssl');
  process.env.SOCKET_ACTIVATE = debianProgram('systemd-socket-activate', 'systemd');
  process.env.SYSTEMD_ANALYZE = debianProgram('systemd-analyze', 'systemd');
  process.env.PYTHONDONTWRITEBYTECODE = '1';
  // Tests bring their own certificates, and reading these would slow the start of every Node process.
  delete process.env.NODE_EXTRA_CA_CERTS;
}
