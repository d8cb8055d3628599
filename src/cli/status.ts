import { ask } from '../admin/control.js';
import type { Status } from '../admin/status.js';
import { plural } from '../system/text.js';
import { command, JSON_OPTION, locationOf } from './options.js';
import { age, print, printJson, table } from './output.js';

function describe(status: Status): string {
  const cap = status.max_sessions === null ? '' : `/${status.max_sessions}`;
  const states = Object.entries(status.sessions).filter(([state, count]) => count > 0 || state === 'open');
  const losses = status.recent_losses
    .slice(0, 5)
    .map((loss) => [`${age(loss.at)} ago`, loss.worker, loss.count, loss.cause]);
  return [
    `${status.ready ? 'Ready' : 'Not ready'} on ${status.listen}: pid ${status.pid}, up ${age(status.started_at)}, preset ${status.preset}, ${plural(status.fronts.length, 'front')}`,
    `Sessions: ${states.map(([state, count]) => `${count} ${state}`).join(', ')}; ${status.queued} queued. Requests: ${status.requests}`,
    '',
    table([
      ['WORKER', 'STATE', 'PID', 'SESSIONS', 'IN FLIGHT', 'ID'],
      ...status.workers.map((worker) => [
        worker.name,
        worker.state,
        worker.pid ?? '-',
        `${worker.sessions}${cap}`,
        worker.in_flight,
        worker.id,
      ]),
    ]),
    ...(losses.length > 0 ? ['', table([['LOST OR EXPIRED', 'WORKER', 'SESSIONS', 'CAUSE'], ...losses])] : []),
  ].join('\n');
}

export const status = command({
  command: 'status',
  describe: 'Show the running gateway and its workers',
  builder: (yargs) => yargs.option('json', JSON_OPTION).example('$0 status --json', ''),
  async handler(options) {
    const result = await ask<Status>(locationOf(options).runtimeDir, { command: 'status' });
    if (options.json) printJson(result);
    else print(describe(result));
  },
});
