import { formatAddress } from '../sessions/worker.js';
import { messageOf } from '../system/log.js';
import { plural } from '../system/text.js';
import { APP_ARGUMENT, configFlags, configSource } from './config-flags.js';
import { command, JSON_OPTION } from './options.js';
import { note, printJson, printResult } from './output.js';

export const check = command({
  command: 'check [app]',
  describe: 'Validate the configuration, and start nothing',
  builder: (yargs) =>
    configFlags(yargs)
      .positional('app', APP_ARGUMENT)
      .option('json', JSON_OPTION)
      .example('$0 check -c staging.yaml', ''),
  async handler(flags) {
    const source = await configSource(flags);
    try {
      const { warnings, workers, preset, listen } = source.load();
      for (const warning of warnings) note(`warning: ${warning}`);
      const pool =
        workers.kind === 'started' && workers.perSession
          ? `a worker for each of up to ${plural(workers.perSession.max, 'session')}`
          : workers.kind === 'attached'
            ? `the workers in ${workers.socketDir}`
            : plural(workers.kind === 'started' ? workers.count : workers.addresses.length, 'worker');
      const subject = source.path ?? 'The configuration';
      const summary = `${pool} behind ${formatAddress(listen)}, preset ${preset}`;
      printResult(flags, { ok: true, errors: [], warnings }, `${subject} is valid: ${summary}.`);
    } catch (error) {
      if (flags.json) printJson({ ok: false, errors: messageOf(error).split('\n'), warnings: [] });
      throw error;
    }
  },
});
