import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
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
  return () => fs.rmSync(compiled, { recursive: true, maxRetries: 5 });
}
