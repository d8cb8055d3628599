import { ask, NotRunning } from '../admin/control.js';
import { RELEASE_WHILE_ATTACHED } from '../gateway/managed-sessions.js';
import { releaseOffline } from '../gateway/offline.js';
import { shortHash } from '../sessions/ids.js';
import { configSource } from './config-flags.js';
import { booleanOption, command, JSON_OPTION, locationOf } from './options.js';
import { printResult } from './output.js';
import { findOrFail } from './owner-rows.js';

export const release = command({
  command: 'release <id>',
  describe: 'Close a session on its worker, and fence its ID',
  builder: (yargs) =>
    yargs
      .positional('id', { type: 'string', demandOption: true, describe: "A session's ID, or the start of its hash" })
      .option('fence', { ...booleanOption('With --no-fence, the ID can be seeded again at once'), default: true })
      .option('json', JSON_OPTION)
      .example('$0 owners release episode-17 --no-fence', ''),
  async handler(options) {
    const location = locationOf(options);
    if (location.socketDir) throw new Error(RELEASE_WHILE_ATTACHED);
    const { hash } = findOrFail(location, options.id);
    const { fence } = options;
    try {
      await ask(location.runtimeDir, { command: 'release', hash, fence });
    } catch (error) {
      if (!(error instanceof NotRunning)) throw error;
      await releaseOffline((await configSource(options)).load(), hash, fence);
    }
    const consequence = fence ? 'Its ID is fenced.' : 'Its ID can be seeded again.';
    printResult(options, { released: hash, fenced: fence }, `Released ${shortHash(hash)}. ${consequence}`);
  },
});
