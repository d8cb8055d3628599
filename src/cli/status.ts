import { ask } from '../admin/control.js';
import { fewWorkers } from '../admin/few-workers.js';
import type { Status, WorkerStatus } from '../admin/status.js';
import { EXPIRY_CAUSES } from '../sessions/lifecycle.js';
import { mebibytes, plural, printable } from '../system/text.js';
import { sleep } from '../system/wait.js';
import { booleanOption, command, JSON_OPTION, locationOf } from './options.js';
import { age, note, print, printJson, table } from './output.js';
import { withExitReason } from './owner-rows.js';

const CLEAR_SCREEN = '\x1b[H\x1b[2J';

function describeFleet({ fleet }: Status): string[] {
  if (!fleet) return [];
  const hosts = fleet.hosts.map(({ id, address, name, state, workers, sessions }) => [
    id === fleet.host ? `${address} (this one)` : address,
    name,
    state,
    workers,
    sessions,
  ]);
  const others = fleet.hosts.flatMap(({ id, address, status }) =>
    status && id !== fleet.host ? ['', `Host ${address}: ${describe(status)}`] : [],
  );
  return [
    '',
    `Fleet ${fleet.name}: store ${fleet.store}`,
    table([['HOST', 'NAME', 'STATE', 'WORKERS', 'SESSIONS'], ...hosts]),
    ...others,
  ];
}

/** A gateway of an earlier release gives no counts. */
function byCause(title: string, counts: Record<string, number> = {}): string[] {
  const causes = Object.entries(counts).flatMap(([cause, count]) => (count > 0 ? `${count} ${cause}` : []));
  return causes.length > 0 ? [`${title}: ${causes.join(', ')}`] : [];
}

function describeRecovery({ recovery }: Status): string[] {
  if (!recovery) return [];
  const { mode, recovered, moved, rebuilding, unrecoverable } = recovery;
  const journals = `${Math.ceil(recovery.journal_bytes / 1024)} KiB of journals, ${plural(unrecoverable, 'session')} went on without one`;
  const gaps = byCause('Without a journal', recovery.unrecoverable_by_cause);
  if (mode === 'record') return [`Recording only: ${journals}`, ...gaps];
  const meanMs = Math.round(recovery.total_ms / Math.max(1, recovered + moved));
  return [
    `Rebuilds: ${recovered} recovered, ${moved} moved, ${rebuilding} under way; mean ${meanMs} ms, longest ${Math.round(recovery.longest_ms)} ms; ${journals}`,
    ...byCause('Failed rebuilds', recovery.failed),
    ...gaps,
  ];
}

function describeLosses({ recent_losses }: Status, heading: 'LOST' | 'EXPIRED'): string[] {
  const rows = recent_losses
    .filter(({ cause }) => EXPIRY_CAUSES.some((expiry) => expiry === cause) === (heading === 'EXPIRED'))
    .slice(0, 5)
    .map(({ at, worker, worker_id, count, cause, exit_reason }) => [
      `${age(at)} ago`,
      worker,
      count,
      withExitReason(cause, exit_reason),
      worker_id ?? '-',
    ]);
  return rows.length > 0 ? ['', table([[heading, 'WORKER', 'SESSIONS', 'CAUSE', 'WORKER ID'], ...rows])] : [];
}

function describeNotices({ workers, crash_loop, failed_restart: failed }: Status): string[] {
  const unhealthy = workers.filter(({ state }) => state === 'unhealthy').length;
  return [
    ...(crash_loop ? [`Warning: ${crash_loop}`] : []),
    ...(unhealthy > 0 ? [`Unhealthy: ${unhealthy} of ${plural(workers.length, 'worker')}`] : []),
    ...workers.flatMap(({ name, notice }) => (notice ? `Notice for ${name}: ${notice}` : [])),
    ...(failed ? `A restart failed ${age(failed.at)} ago: ${failed.message}`.split('\n') : []),
  ].map(printable);
}

async function fetchStatus(runtimeDir: string, wholeFleet: boolean): Promise<Status> {
  const status = await ask<Status>(runtimeDir, { command: 'status' });
  if (!wholeFleet) return status;
  const survey = { command: 'survey', topic: 'status' } as const;
  const reports = await ask<{ host: string; report: Status }[]>(runtimeDir, survey, note);
  for (const each of status.fleet?.hosts ?? []) {
    const report = reports.find(({ report }) => report.fleet?.host === each.id)?.report;
    each.status = report && { ...report, fleet: null };
  }
  return status;
}

function describe(status: Status): string {
  // A gateway of an earlier release reports none of these.
  const { troubles = [], warnings = [], recent_exits: exits = [], share_without_session: share } = status;
  const unnamed = share > 0 ? `, ${Math.round(share * 100)}% without a session` : '';
  const { rows, summary } = fewWorkers(status);
  const memoryOf = ({ rss_bytes, pss_bytes }: WorkerStatus) => {
    const bytes = status.importer ? pss_bytes : rss_bytes;
    return bytes ? mebibytes(bytes) : '-';
  };
  const cap = status.max_sessions === null ? '' : `/${status.max_sessions}`;
  const states = Object.entries(status.sessions).filter(([state, count]) => count > 0 || state === 'open');
  return [
    `${status.ready ? 'Ready' : 'Not ready'} on ${status.listen}: pid ${status.pid}, up ${age(status.started_at)}, preset ${status.preset}, ${plural(status.fronts.length, 'front')}`,
    `Sessions: ${states.map(([state, count]) => `${count} ${state}`).join(', ')}; ${status.queued} queued. Requests: ${status.requests}${unnamed}`,
    ...(status.dropped_output_bytes > 0
      ? [`Dropped ${plural(status.dropped_output_bytes, 'byte')} of the workers' output`]
      : []),
    ...(summary ? [summary] : []),
    ...describeRecovery(status),
    ...describeNotices(status),
    ...troubles.map(({ kind, cause, since }) => `Trouble (${kind}) for ${age(since)}: ${printable(cause)}`),
    ...warnings.map((warning) => `Warning: ${printable(warning)}`),
    '',
    table([
      ['WORKER', 'STATE', 'PID', 'SESSIONS', 'IN FLIGHT', 'ID', 'AGE', 'MEMORY'],
      ...rows.map((worker) => [
        worker.use === 'shared' ? `${worker.name} (shared)` : worker.name,
        worker.state,
        worker.pid ?? '-',
        `${worker.sessions}${worker.copies ? ` + ${worker.copies} copies` : ''}${cap}`,
        worker.in_flight,
        worker.id,
        worker.started_at ? age(worker.started_at) : '-',
        memoryOf(worker),
      ]),
    ]),
    ...(exits.length > 0
      ? [
          '',
          ...exits
            .slice(0, 5)
            .map(
              ({ at, worker, how, exit_reason }) =>
                `${age(at)} ago, ${worker} ${printable(withExitReason(how, exit_reason))}`,
            ),
        ]
      : []),
    ...describeLosses(status, 'LOST'),
    ...describeLosses(status, 'EXPIRED'),
    ...(!status.boot_error ? [] : ['', ...status.boot_error.split('\n').map(printable)]),
    ...describeFleet(status),
  ].join('\n');
}

export const status = command({
  command: 'status',
  describe: 'Show the running gateway and its workers',
  builder: (yargs) =>
    yargs
      .option('watch', booleanOption('Show it anew every second'))
      .option('fleet', booleanOption("Also every other host's workers"))
      .option('json', JSON_OPTION)
      .example('$0 status --watch', ''),
  async handler(options) {
    const { runtimeDir } = locationOf(options);
    const look = () => fetchStatus(runtimeDir, options.fleet === true);
    let result: Status | Error = await look();
    for (;;) {
      if (options.watch && !options.json) print(process.stdout.isTTY ? CLEAR_SCREEN : '');
      if (result instanceof Error) note(result.message);
      else if (options.json) printJson(result, options.watch);
      else print(describe(result));
      if (!options.watch) return;
      await sleep(1000);
      // The watch shows an error and goes on, so that it outlasts a restart of the gateway.
      result = await look().catch((error: Error) => error);
    }
  },
});
