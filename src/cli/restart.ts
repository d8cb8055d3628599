import { drainOptions, operate } from './operate.js';
import { command } from './options.js';

export const restart = command({
  command: 'restart [workers..]',
  describe: 'Replace workers in turn, each once its replacement is ready',
  builder: (yargs) =>
    drainOptions(yargs)
      .positional('workers', {
        type: 'string',
        array: true,
        describe: 'Names, or the starts of worker IDs. Default: all',
      })
      .example('$0 restart', 'Deploy new code, and lose no session'),
  handler: (options) =>
    operate(options, {
      command: 'restart',
      workers: [options.workers ?? []].flat(),
      deadlineMs: options.deadline,
      move: options.move,
    }),
});
