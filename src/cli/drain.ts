import { drainOptions, operate } from './operate.js';
import { command } from './options.js';

export const drain = command({
  command: 'drain <workers..>',
  describe: 'Give workers no new sessions, and stop each when its last one is over',
  builder: (yargs) =>
    drainOptions(yargs)
      .positional('workers', {
        type: 'string',
        array: true,
        demandOption: true,
        describe: 'Names, or the starts of worker IDs',
      })
      .example('$0 drain worker-2 --deadline 30m', ''),
  handler: (options) =>
    operate(options, { command: 'drain', workers: [options.workers].flat(), deadlineMs: options.deadline }),
});
