// npm run lint:python
// Checks the preloader and its test apps with ruff, and the preloader's types with mypy.
import { spawnSync } from 'node:child_process';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { python } from './tools.js';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const SOURCE = 'python/preload';
const RUFF = ['--no-cache', '--config', 'python/ruff.toml', SOURCE, 'test/fixtures/preload'];
const CHECKS = [
  ['ruff', 'check', ...RUFF],
  ['ruff', 'format', '--diff', ...RUFF],
  ['mypy', '--strict', '--cache-dir', '/dev/null', SOURCE],
];

const programs = dirname(await python('python-lint'));
for (const [name, ...args] of CHECKS) {
  if (spawnSync(join(programs, name), args, { cwd: ROOT, stdio: 'inherit' }).status !== 0) process.exitCode = 1;
}
