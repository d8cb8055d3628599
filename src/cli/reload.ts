import { operate } from './operate.js';
import { booleanOption, command, JSON_OPTION } from './options.js';

export const reload = command({
  command: 'reload',
  describe: 'Read the config file again; a bad one changes nothing',
  builder: (yargs) =>
    yargs
      .option('force', booleanOption('Take up rules under which requests may no longer find their sessions'))
      .option('json', JSON_OPTION)
      .example('$0 reload', ''),
  handler: (options) => operate(options, { command: 'reload', force: options.force }),
});
