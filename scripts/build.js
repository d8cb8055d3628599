// Builds dist/, after installing the dependencies if this is a fresh clone.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
const compiler = 'node_modules/typescript/bin/tsc';
if (!fs.existsSync(compiler)) {
  // A global install from git runs this with no dev dependencies, and with its own settings in the environment.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_config_(global|prefix|location|omit)$/i.test(name)),
  );
  execFileSync('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'], {
    stdio: ['ignore', 2, 2],
    env,
  });
}
fs.rmSync('dist', { recursive: true, force: true });
for (const project of ['src/admin/page', '.'])
  execFileSync(process.execPath, [compiler, '-p', project], { stdio: ['ignore', 2, 2] });
// This import waits until here, since the bundler is one of the dependencies that were just installed.
await (await import('./bundle.js')).bundlePrograms();
for (const file of ['index.html', 'page.css']) fs.copyFileSync(`src/admin/page/${file}`, `dist/admin/page/${file}`);
