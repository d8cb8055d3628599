// A process's working directory is a real directory, whatever link its user went through to get there. A deploy often
// turns such a link to a new release, and only the shell's PWD still names the link.
import fs from 'node:fs';
import { isAbsolute, join, relative } from 'node:path';

const REAL = process.cwd();
const { PWD = '' } = process.env;
/** Worked out once, since the link may lead elsewhere later. A program that changes directory leaves PWD stale. */
const AS_TYPED = isAbsolute(PWD) && fs.existsSync(PWD) && fs.realpathSync(PWD) === REAL ? PWD : REAL;

/** Spells a path within the working directory with the links through which the user went there. */
export function throughLinks(path: string): string {
  const inside = relative(REAL, path);
  return inside.split('/')[0] === '..' ? path : join(AS_TYPED, inside);
}
