// Shortages that only one site's gateway meets. Call `confine` before the gateway starts.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { waitFor } from './site.js';

/** Linux holds root to no limit on processes. */
const AS_ORDINARY_USER = process.getuid() === 0 ? ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'] : [];

const run = ([program, ...args]) => execFileSync(program, args, { encoding: 'utf8' });
const meminfo = (mebibytes) =>
  fs.readFileSync('/proc/meminfo', 'utf8').replace(/(MemAvailable:\s*)\d+/, `$1${1024 * mebibytes}`);

/**
 * Gives the site a small disk and a /proc/meminfo of its own, in a mount namespace. Each function of the result begins a
 * shortage, and gives a function that ends it. The memory is only reported to be short.
 */
export async function confine(site) {
  const [disk, memory] = [`${site.dir}/disk`, `${site.dir}/meminfo`];
  fs.mkdirSync(disk);
  fs.writeFileSync(memory, meminfo(4096));
  fs.chmodSync(site.dir, 0o777);
  const mounts = 'mount -t tmpfs -o size=8m none disk && mount --bind meminfo /proc/meminfo && exec sleep 3600';
  const holder = site.spawn([...AS_ORDINARY_USER, 'unshare', '-Urm', 'sh', '-c', mounts]);
  await waitFor(() => fs.readFileSync(`/proc/${holder.pid}/comm`, 'utf8') === 'sleep\n');
  const enter = [
    'nsenter',
    '-t',
    `${holder.pid}`,
    '-U',
    '-m',
    '--preserve-credentials',
    `--wd=/proc/${holder.pid}/cwd`,
  ];
  site.wrapper = [...AS_ORDINARY_USER, ...enter];
  site.configure({ runtime_dir: 'disk/run' });
  site.runtimeDir = `/proc/${holder.pid}/root${disk}/run`;
  return {
    async processes() {
      const { pid, importer } = await site.status();
      const prlimit = (each, ...args) => run([...AS_ORDINARY_USER, 'prlimit', '--pid', `${each}`, ...args]);
      const before = prlimit(pid, '--nproc', '--output=SOFT', '--noheadings').trim();
      const pids = importer ? [pid, importer.pid] : [pid];
      for (const each of pids) prlimit(each, '--nproc=1:');
      return () => pids.map((each) => fs.existsSync(`/proc/${each}`) && prlimit(each, `--nproc=${before}:`));
    },
    disk() {
      run([...site.wrapper, 'sh', '-c', 'cat /dev/zero >disk/filler 2>/dev/null; true']);
      return () => run([...site.wrapper, 'rm', 'disk/filler']);
    },
    memory() {
      fs.writeFileSync(memory, meminfo(100), { flag: 'r+' });
      return () => fs.writeFileSync(memory, meminfo(4096), { flag: 'r+' });
    },
  };
}
