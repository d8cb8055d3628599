import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './site.js';

/** Has a site's gateways run from a copy of the package, which the test can upgrade. Gives the copy's directory. */
export function install(site) {
  const directory = join(site.dir, 'package');
  for (const part of ['bin', 'dist', 'config', 'package.json'])
    fs.cpSync(join(ROOT, part), join(directory, part), { recursive: true });
  fs.symlinkSync(join(ROOT, 'node_modules'), join(directory, 'node_modules'));
  site.wrapper = ['sh', '-c', 'node=$1; shift 2; exec "$node" "$0" "$@"', join(directory, 'bin/session-gateway.js')];
  return directory;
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
