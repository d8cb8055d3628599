import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { rootCertificates } from 'node:tls';
import { fileURLToPath } from 'node:url';
import { testTools } from '../../scripts/tools.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const COMPILE_CACHE = join(ROOT, 'test/support/compile-cache.cjs');
const changedAtMs = (path) => fs.statSync(join(ROOT, path), { throwIfNoEntry: false })?.mtimeMs;

/** End-to-end tests run the CLI from dist/, which must not be older than its sources. */
function buildIfStale() {
  // Folders count too, since removing a file changes nothing but its folder.
  const sources = fs.readdirSync(join(ROOT, 'src'), { recursive: true }).map((path) => join('src', path));
  const editedAtMs = Math.max(
    ...[...sources, 'src', 'tsconfig.json', 'scripts/build.js', 'scripts/bundle.js'].map(changedAtMs),
  );
  // A build writes the first of these before anything else, and the second only if it succeeds.
  const [startedAtMs, finishedAtMs] = ['dist/admin/page/page.js', 'dist/admin/page/page.css'].map(changedAtMs);
  if (finishedAtMs !== undefined && startedAtMs > editedAtMs) return;
  console.error('dist/ is missing or older than src/, so it is built first.');
  execFileSync(process.execPath, [join(ROOT, 'scripts/build.js')], { stdio: 'inherit' });
}

/** The processes that have this text in their environment, apart from Vitest's own. */
function leftBehind(mark) {
  return (fs.existsSync('/proc') ? fs.readdirSync('/proc') : []).flatMap((pid) => {
    try {
      const read = (file) => fs.readFileSync(`/proc/${pid}/${file}`, 'utf8');
      if (!read('environ').includes(mark) || read('status').includes(`\nPPid:\t${process.pid}\n`)) return [];
      return `${pid} ${read('cmdline').replaceAll('\0', ' ')}`;
    } catch {
      // The entry is no process, or the process has just exited.
      return [];
    }
  });
}

export default async function setup(project) {
  buildIfStale();
  project.onTestsRerun(buildIfStale);
  Object.assign(process.env, await testTools());
  // Python's packages are installed uncompiled, so the first to import a file must be allowed to save it for the rest.
  delete process.env.PYTHONDONTWRITEBYTECODE;
  // Tests bring their own certificates, and reading these would slow the start of every Node process.
  delete process.env.NODE_EXTRA_CA_CERTS;

  const compiled = fs.mkdtempSync(join(tmpdir(), 'sg-compiled-'));
  // Python's HTTP clients read all the authorities that they trust, and refuse a list of none.
  process.env.SSL_CERT_FILE = join(compiled, 'one-authority.pem');
  fs.writeFileSync(process.env.SSL_CERT_FILE, rootCertificates[0]);
  process.env.COMPILED_CHUNKS = compiled;
  process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --require ${JSON.stringify(COMPILE_CACHE)}`;
  // A Python from micromamba runs this file as it starts.
  process.env.PYTHONUSERBASE = compiled;
  fs.cpSync(join(ROOT, 'test/support/usercustomize.py'), `${compiled}/lib/python3.12/site-packages/usercustomize.py`);

  return async () => {
    // A watchdog takes a moment to notice that its test is over.
    for (let tries = 0; tries < 100 && leftBehind(compiled).length > 0; tries++) await sleep(100);
    const left = leftBehind(compiled);
    fs.rmSync(compiled, { recursive: true });
    if (left.length === 0) return;
    // Vitest only prints what a teardown throws.
    process.exitCode = 1;
    throw new Error(`the tests left processes behind:\n${left.join('\n')}`);
  };
}
