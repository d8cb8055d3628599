import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { ROOT } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

const UNSHARE = ['unshare', ...(process.getuid() === 0 ? [] : ['--map-root-user']), '--net'];
const areAllowed = spawnSync(UNSHARE[0], [...UNSHARE.slice(1), 'true']).status === 0;

test.runIf(areAllowed)(
  'three hosts give no wrong reward while hosts, links and the store fail',
  { timeout: 300_000 },
  async () => {
    const site = newSite();
    const command = [...UNSHARE, process.execPath, `${ROOT}/test/support/fleet-chaos.js`];
    const output = await site.spawn(command, { stdio: ['ignore', 'pipe', 'inherit'] }).stdout.toArray();
    const { wrong, right, masked, workers } = JSON.parse(output.join(''));
    expect(wrong).toBe(0);
    expect(right).toBeGreaterThan(masked);
    expect(masked).toBeGreaterThan(0);
    // The fleet starts with six workers, and two more replace those of the killed host.
    expect(workers).toBeGreaterThanOrEqual(8);
  },
);
