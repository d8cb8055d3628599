import { MAX_WORKERS } from '../config/pool-settings.js';
import { drainOptions, operate } from './operate.js';
import { command } from './options.js';

export const scale = command({
  command: 'scale <count>',
  describe: 'Change the number of workers, shrinking by draining',
  builder: (yargs) =>
    drainOptions(yargs).positional('count', { type: 'string', demandOption: true }).example('$0 scale 8', ''),
  handler(options) {
    const count = /^\d+$/.test(options.count) ? Number(options.count) : 0;
    if (count < 1 || count > MAX_WORKERS)
      throw new Error(`"${options.count}" must be a whole number from 1 to ${MAX_WORKERS}`);
    return operate(options, { command: 'scale', count, deadlineMs: options.deadline, move: options.move });
  },
});
