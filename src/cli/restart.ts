import { MAX_WORKERS } from '../config/pool-settings.js';
import { drainOptions, operate } from './operate.js';
import { command, textOption } from './options.js';

function surgeOf(text: string): number {
  if (!/^([1-9]\d*|all)$/.test(text)) throw new Error(`--surge "${text}" must be a whole number from 1, or all`);
  return Math.min(MAX_WORKERS, text === 'all' ? Infinity : Number(text));
}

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
      .option('surge', { ...textOption('How many workers to replace at once, or all'), default: '1' })
      .example('$0 restart', 'Deploy new code, and lose no session')
      .example('$0 restart --surge all', 'Give every new session the new code at once'),
  handler: (options) =>
    operate(options, {
      command: 'restart',
      workers: [options.workers ?? []].flat(),
      deadlineMs: options.deadline,
      move: options.move,
      surge: surgeOf(options.surge),
    }),
});
