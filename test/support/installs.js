import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { FIXTURES, ROOT } from './site.js';

const PARTS = ['bin', 'dist', 'config', 'python/preload', 'package.json'];

/** Empties the site's own copy of the package, has the site's commands run from there, and gives the directory. */
function emptyPackage(site) {
  const directory = join(site.dir, 'package');
  fs.rmSync(directory, { recursive: true, force: true });
  fs.mkdirSync(directory);
  fs.symlinkSync(join(ROOT, 'node_modules'), join(directory, 'node_modules'));
  site.bin = join(directory, 'bin/session-gateway.js');
  return directory;
}

/** Installs this build for one site, in place of any release that the site had. Gives the package's directory. */
export function install(site) {
  const directory = emptyPackage(site);
  const options = { recursive: true, filter: (path) => !path.endsWith('.d.ts') };
  for (const part of PARTS) fs.cpSync(join(ROOT, part), join(directory, part), options);
  return directory;
}

/** Installs an earlier release from test/fixtures/releases for one site. */
export function installRelease(site, release) {
  execFileSync('tar', ['-xzf', join(FIXTURES, `releases/${release}.tar.gz`), '-C', emptyPackage(site)]);
  return site;
}

/** Mounts a tmpfs that only the site's gateways see. Gives the path by which the test can reach it. */
export async function mountTmpfs(site, path, options) {
  fs.mkdirSync(path);
  const script = 'mount -t tmpfs -o "$0" tmpfs "$1" && echo mounted && exec sleep 600';
  const holder = site.spawn(['unshare', '-Urm', 'sh', '-c', script, options, path], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  await Promise.race([
    once(holder.stdout, 'data'),
    holder.exited.then(() => Promise.reject(new Error('cannot mount'))),
  ]);
  site.wrapper = ['nsenter', '-t', String(holder.pid), '-U', '-m', '--preserve-credentials', `--wd=${site.dir}`];
  return `/proc/${holder.pid}/root${path}`;
}
