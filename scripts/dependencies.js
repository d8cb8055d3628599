// The packages that the gateway needs when it runs, as the lock file names them, and their licence notices.
import fs from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const IS_NOTICE = /^(licen[cs]e|notice|copying)/i;
const read = (path) => fs.readFileSync(join(ROOT, path), 'utf8');

/** Each package's directory, from the project's root. */
export const dependencies = Object.entries(JSON.parse(read('package-lock.json')).packages)
  .filter(([path, { dev }]) => path !== '' && !dev && fs.existsSync(join(ROOT, path)))
  .map(([path]) => path);

function noticeOf(path) {
  const { name, version, license } = JSON.parse(read(`${path}/package.json`));
  const texts = fs.readdirSync(join(ROOT, path)).filter((file) => IS_NOTICE.test(file));
  return [`${name} ${version} (${license})`, ...texts.map((file) => read(`${path}/${file}`))].join('\n\n');
}

export function notices() {
  return `${dependencies.map(noticeOf).join(`\n\n${'-'.repeat(80)}\n\n`)}\n`;
}
