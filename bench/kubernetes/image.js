// A folder that stands for a container image, and bubblewrap in the place of a container engine.
import fs from 'node:fs';
import { join } from 'node:path';
import { debianProgram } from '../../scripts/tools.js';
import { ROOT } from '../../test/support/site.js';

export const IMAGE = process.env.IMAGE_DIR ?? join(ROOT, '.tools/image');
export const IMAGE_PATH = '/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin';
const BWRAP = await debianProgram('bwrap', 'bubblewrap');

/** The command line that runs `command` as PID 1 in `root`. Each of `mounts` is bubblewrap's flag with its paths. */
export function inContainer({ root, isReadOnly, mounts = [], env = {}, cwd = '/', user, command }) {
  const [uid, gid] = user?.split(':') ?? [];
  const dropped = ['--clear-groups', '--no-new-privs', '--bounding-set=-all'];
  const HOME = homeOf(root, uid ?? '0');
  return [
    [BWRAP, '--unshare-pid', '--as-pid-1', '--die-with-parent', '--bind', root, '/'],
    ['--proc', '/proc', '--dev', '/dev', '--perms', '1777', '--tmpfs', '/dev/shm', ...mounts.flat()],
    isReadOnly ? ['--remount-ro', '/'] : [],
    ['--chdir', cwd, '--clearenv'],
    Object.entries({ PATH: IMAGE_PATH, HOME, ...env }).flatMap((pair) => ['--setenv', ...pair]),
    user ? ['setpriv', `--reuid=${uid}`, `--regid=${gid}`, ...dropped] : [],
    command,
  ].flat();
}

function homeOf(root, uid) {
  const users = fs.readFileSync(join(root, 'etc/passwd'), 'utf8').split('\n');
  return users.map((line) => line.split(':')).find((fields) => fields[2] === uid)?.[5] ?? '/';
}
