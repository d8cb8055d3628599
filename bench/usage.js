// What a process and its descendants use, read from /proc.
import fs from 'node:fs';
import { waitFor } from '../test/support/site.js';

const read = (path) => fs.readFileSync(`/proc/${path}`, 'utf8');
const threads = (pid) => fs.readdirSync(`/proc/${pid}/task`).map((thread) => `${pid}/task/${thread}`);

export function family(pid, generations = Infinity) {
  if (generations === 0) return [pid];
  const parentOf = (each) => {
    try {
      return Number(read(`${each}/stat`).split(') ')[1].split(' ')[1]);
    } catch {
      return undefined;
    }
  };
  const children = fs.readdirSync('/proc').filter((each) => /^\d+$/.test(each) && parentOf(each) === pid);
  return [pid, ...children.flatMap((child) => family(Number(child), generations - 1))];
}

/** All that the site's gateways started inherits this variable. */
export function belongsTo(site, pid) {
  try {
    return read(`${pid}/environ`).includes(`FIXTURE_DIR=${site.dir}\0`);
  } catch {
    return false;
  }
}

/** How many processes and workers' files remain of a site that has been stopped. */
export async function leftovers(site) {
  const find = () => [
    ...fs.readdirSync('/proc').filter((pid) => belongsTo(site, pid)),
    ...fs.readdirSync(`${site.runtimeDir}/workers`),
  ];
  await waitFor(() => find().length === 0, 20_000).catch(() => console.error('left over:', find()));
  return find().length;
}

export function memoryBytes(pid, field = 'VmRSS') {
  return 1024 * Number(new RegExp(`${field}:\\s+(\\d+)`).exec(read(`${pid}/status`))[1]);
}

/** User and system time of all threads, from the scheduler's own count. */
export function cpuMicroseconds(pid) {
  return threads(pid).reduce((sum, thread) => sum + Number(read(`${thread}/schedstat`).split(' ')[0]) / 1000, 0);
}

export function total(pids, measure) {
  return pids.reduce((sum, pid) => sum + measure(pid), 0);
}

export function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

export const REPORTING = `--expose-gc --import=${new URL('report-memory.js', import.meta.url)}`;

/** Asks a gateway that runs with REPORTING for its memory, and its longest pause since it was last asked. */
export async function report(site) {
  const path = `${site.dir}/memory`;
  fs.rmSync(path, { force: true });
  site.gateway.kill('SIGUSR2');
  await waitFor(() => fs.existsSync(path));
  return JSON.parse(fs.readFileSync(path, 'utf8'));
}
