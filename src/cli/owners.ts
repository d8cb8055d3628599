import { join } from 'node:path';
import type { Location } from '../config/locate.js';
import { WorkerNames } from '../runtime/worker-names.js';
import { GAPS, gapNamed } from '../sessions/gaps.js';
import { STATES } from '../sessions/lifecycle.js';
import { CAUSE_TEXT } from '../sessions/refusals.js';
import { fleetOwner, fleetSessions } from './fleet-owners.js';
import { booleanOption, command, JSON_OPTION, locationOf, textOption } from './options.js';
import { age, jsonLines, note, print, printJson, printLines, table, tableLines } from './output.js';
import {
  failToFind,
  findEvenIfForgotten,
  HEADINGS,
  type Listed,
  ownersDir,
  readSessions,
  row,
  withExitReason,
} from './owner-rows.js';
import { watchOwners } from './owners-watch.js';
import { release } from './release.js';

function describeSession(location: Location, record: Listed): string {
  // The record of a loss does not say whether its worker still runs.
  const isGone = record.worker === null && !record.forgotten;
  const cause = record.cause ? `: ${withExitReason(CAUSE_TEXT[record.cause], record.exit_reason)}` : '';
  const gap = gapNamed(record.unrecoverable);
  const names = new WorkerNames(location.runtimeDir).load();
  return table([
    ['ID', record.session_id ?? '(not in the file)'],
    ...record.aliases.map((alias) => ['Also named', alias]),
    ['Worker', [record.worker ?? record.worker_name, isGone && '(gone)', record.owner].filter(Boolean).join(' ')],
    ['State', `${record.state} for ${age(record.changed_at)}${cause}`],
    ['Acquired', `${record.acquired_at} (${age(record.acquired_at)} ago)`],
    ...(gap ? [['Recovery', `given up, since ${GAPS[gap]}`]] : []),
    ...(record.rebuilds ? [['Rebuilds', record.rebuilds]] : []),
    ...(record.former_owners ?? []).map(({ owner, until, left_by }) => [
      'Was on',
      `${names.get(owner) ?? 'worker'} ${owner}, until a ${left_by} ${age(until)} ago`,
    ]),
    record.host
      ? ['Host', record.host]
      : ['File', record.forgotten ? '(none any more)' : join(ownersDir(location), record.hash)],
  ]);
}

function printTable(records: () => Iterable<Listed>, withHosts: boolean): Promise<void> {
  // An age that grew between measuring and printing could outgrow its column.
  const nowMs = Date.now();
  return printLines(
    tableLines(function* () {
      yield withHosts ? ['HOST', ...HEADINGS] : HEADINGS;
      for (const record of records()) yield withHosts ? [record.host ?? '', ...row(record, nowMs)] : row(record, nowMs);
    }),
  );
}

export const owners = command({
  command: 'owners [id]',
  describe: 'List or show sessions from their owner files',
  builder: (yargs) =>
    yargs
      .command(release)
      .positional('id', { type: 'string', describe: "A session's ID, or the start of its hash as logs show it" })
      .option('worker', textOption("Only this worker's: a name, or the start of an ID"))
      .option('state', { choices: STATES, requiresArg: true, describe: 'Only sessions in this state' })
      .option('watch', booleanOption('Go on printing changes'))
      .option('fleet', { ...booleanOption("Every host's sessions, through the running gateway"), conflicts: 'watch' })
      .option('json', JSON_OPTION)
      .example('$0 owners --worker worker-2 --state open', '')
      .example('$0 owners 3f2a9c1b04de', 'Show the session of a log line'),
  async handler(options) {
    const location = locationOf(options);
    const id = options.id ?? options['--']?.[0]?.toString();
    const { worker, state } = options;
    const wanted = (record: Listed) =>
      (worker === undefined || record.worker === worker || record.owner.startsWith(worker)) &&
      (state === undefined || record.state === state);
    if (options.watch) {
      const hasId = ({ session_id, aliases, hash }: Listed) =>
        id === undefined || [session_id, ...aliases].includes(id) || hash.startsWith(id);
      await watchOwners(location, (record) => wanted(record) && hasId(record), options.json === true);
    } else if (id !== undefined) {
      const [record] = options.fleet
        ? await fleetOwner(location.runtimeDir, id)
        : [findEvenIfForgotten(location, id) ?? failToFind(location)];
      if (!record) throw new Error('no host that answers has a session with this ID, or a hash that starts so');
      if (options.json) printJson(record);
      else print(describeSession(location, record));
    } else {
      const onBroken = (path: string, problem: string) =>
        note(`warning: the owner file ${path} cannot be used: ${problem}`);
      const sessions = options.fleet ? await fleetSessions(location.runtimeDir) : readSessions(location, { onBroken });
      const listed = function* () {
        for (const record of sessions.each()) if (wanted(record)) yield record;
      };
      if (options.json) await printLines(jsonLines(listed()));
      else if (!options.fleet && listed().next().done) print(`No sessions in ${ownersDir(location)}.`);
      else await printTable(listed, options.fleet === true);
      sessions.close();
    }
  },
});
