import { plural } from '../system/text.js';
import { askToExit, drainOptions, operate } from './operate.js';
import { booleanOption, command, locationOf } from './options.js';
import { printResult } from './output.js';

export const drain = command({
  command: 'drain [workers..]',
  describe: 'Give workers no new sessions, and stop each when its last one is over',
  builder: (yargs) =>
    drainOptions(yargs)
      .positional('workers', { type: 'string', array: true, describe: 'Names, or the starts of worker IDs' })
      .option('host', booleanOption('Drain this whole host, and then leave the fleet and stop'))
      .example('$0 drain worker-2 --deadline 30m', '')
      .example('$0 drain --host', '')
      .example('$0 drain --host --move', 'Hand the sessions to the other hosts first'),
  async handler(options) {
    const workers = [options.workers ?? []].flat();
    const deadlineMs = options.deadline;
    if (workers.length > 0 === Boolean(options.host))
      throw new Error('name the workers to drain, or give --host alone');
    if (!options.host) return operate(options, { command: 'drain', workers, deadlineMs, move: options.move });
    const { runtimeDir } = locationOf(options);
    const leave = { command: 'leave', deadlineMs, move: options.move } as const;
    const { moved = 0, lost } = await askToExit<{ moved?: number; lost: number }>(runtimeDir, leave);
    const handed = moved > 0 ? ` Handed over ${plural(moved, 'session')}.` : '';
    const message = `This host has left the fleet, and stopped.${handed}${lost > 0 ? ` Lost ${plural(lost, 'open session')}.` : ''}`;
    printResult(options, { ok: true, message }, message);
  },
});
