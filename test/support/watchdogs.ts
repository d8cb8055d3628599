import fs from 'node:fs';

/**
 * Follows the watchdog of the gateway that runs now. The function that it gives lists the programs that run as that
 * watchdog: a shell while the gateway lives, Node once the gateway is gone, and none after a new gateway has taken over.
 */
export function followWatchdog(site) {
  const token = fs.readFileSync(`${site.runtimeDir}/warden`, 'utf8').trim();
  return () =>
    fs.readdirSync('/proc').flatMap((pid) => {
      try {
        const [program, ...args] = fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0');
        return args.includes(token) ? [program] : [];
      } catch {
        // The entry is no process, or the process has just exited.
        return [];
      }
    });
}
