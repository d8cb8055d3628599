import { NotRunning } from '../admin/control.js';
import { directoryHolder } from '../runtime/directory-lock.js';
import { plural } from '../system/text.js';
import { sleep } from '../system/wait.js';
import { askToExit } from './operate.js';
import { booleanOption, command, durationOption, JSON_OPTION, locationOf } from './options.js';
import { printResult } from './output.js';

const START_WAIT_MS = 10_000;

/** A gateway that is starting holds its directory for a moment before it takes commands. */
async function askOnceListening(...[runtimeDir, order]: Parameters<typeof askToExit>): Promise<unknown> {
  for (const deadlineMs = performance.now() + START_WAIT_MS; ; await sleep(100)) {
    try {
      return await askToExit(runtimeDir, order);
    } catch (error) {
      if (!(error instanceof NotRunning) || !directoryHolder(runtimeDir) || performance.now() > deadlineMs) throw error;
    }
  }
}

export const stop = command({
  command: 'stop',
  describe: 'Stop the gateway and its workers',
  builder: (yargs) =>
    yargs
      .option('keep-workers', booleanOption('Leave the workers and their sessions for the next run to adopt'))
      .option('timeout', durationOption('How long requests in progress may take'))
      .option('json', JSON_OPTION)
      .example('$0 stop --keep-workers && $0 run', 'Upgrade the gateway, and lose no session'),
  async handler(options) {
    const { runtimeDir } = locationOf(options);
    const keepWorkers = options['keep-workers'] === true;
    let message = keepWorkers ? 'Stopped. The workers wait for the next run.' : 'Stopped.';
    try {
      await askOnceListening(runtimeDir, { command: 'stop', keepWorkers, timeoutMs: options.timeout });
    } catch (error) {
      if (!(error instanceof NotRunning) || keepWorkers) throw error;
      // The code that stops workers is slow to load, and is needed only when their gateway has died.
      const orphans = await (await import('../gateway/offline.js')).stopOffline(runtimeDir);
      if (orphans === 0) throw error;
      message = `No gateway was running. Stopped ${plural(orphans, 'worker')} that it had left.`;
    }
    printResult(options, { stopped: true, workers_kept: keepWorkers }, message);
  },
});
