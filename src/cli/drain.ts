import { plural } from '../system/text.js';
import { askToExit, drainOptions, operate, printOutcome } from './operate.js';
import { command, locationOf } from './options.js';

export const drain = command({
  command: 'drain [workers..]',
  describe: 'Give workers no new sessions, and stop each when its last one is over',
  builder: (yargs) =>
    drainOptions(yargs)
      .positional('workers', { type: 'string', array: true, describe: 'Names, or the starts of worker IDs' })
      .option('host', { type: 'boolean', describe: 'Drain this whole host, and then leave the fleet and stop' })
      .example('$0 drain worker-2 --deadline 30m', '')
      .example('$0 drain --host', ''),
  async handler(options) {
    const workers = [options.workers ?? []].flat();
    const deadlineMs = options.deadline;
    if (workers.length > 0 === Boolean(options.host))
      throw new Error('name the workers to drain, or give --host alone');
    if (!options.host) return operate(options, { command: 'drain', workers, deadlineMs });
    const { lost } = await askToExit<{ lost: number }>(locationOf(options).runtimeDir, {
      command: 'leave',
      deadlineMs,
    });
    printOutcome(
      options,
      `This host has left the fleet, and stopped.${lost > 0 ? ` Lost ${plural(lost, 'open session')}.` : ''}`,
    );
  },
});
