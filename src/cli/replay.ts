import { ask } from '../admin/control.js';
import type { CheckReport } from '../recovery/replay/check.js';
import { plural, printable } from '../system/text.js';
import { booleanOption, command, JSON_OPTION, locationOf, textOption } from './options.js';
import { note, printResult, table } from './output.js';

const SIDE_EFFECTS =
  'The recorded calls are sent again, to an extra worker. Whatever they do outside that worker will happen again.';

function describe({ sessions, same, same_with_ignore: sameWithIgnore, ignore, routes }: CheckReport): string {
  const share = `${same} of ${plural(sessions, 'session')} came out the same (${Math.floor((100 * same) / sessions)}%).`;
  if (same === sessions)
    return `${share}\nSafe to recover, as far as replies show: equal replies do not prove equal hidden state.`;
  const rows = routes.map((each) => [
    each.route,
    each.sessions,
    each.field,
    each.recorded ?? '-',
    each.replayed ?? '-',
    each.session,
  ]);
  const offer = [
    '',
    `These fields look like times. With them ignored, ${sameWithIgnore} of ${sessions} come out the same:`,
    `sessions:\n  replay:\n    ignore: ${printable(JSON.stringify(ignore))}`,
  ];
  return [
    share,
    '',
    table([['ROUTE', 'SESSIONS', 'FIRST FIELD THAT DIFFERS', 'RECORDED', 'REPLAYED', 'IN SESSION'], ...rows]),
    ...(ignore.length > 0 ? offer : []),
    '',
    sameWithIgnore === sessions
      ? 'Not safe to recover until those are ignored. Check again afterwards.'
      : 'Not safe to recover: the app answers the same calls differently, so its state may differ even where its replies agree.',
  ].join('\n');
}

export const replay = command({
  command: 'replay',
  describe: 'With --check: replay recorded sessions on an extra worker, to see if the app is safe to recover',
  builder: (yargs) =>
    yargs
      .option('check', { ...booleanOption('Exit with 1 unless every session comes out the same'), demandOption: true })
      .option('limit', { ...textOption('How many of the latest sessions to replay'), default: '200' })
      .option('json', JSON_OPTION)
      .example('$0 replay --check', 'The gateway must run with --recover record, or --recover'),
  async handler(options) {
    if (!/^[1-9]\d*$/.test(options.limit)) throw new Error(`--limit "${options.limit}" must be a whole number from 1`);
    note(SIDE_EFFECTS);
    const check = { command: 'check-replay', limit: Number(options.limit) } as const;
    const report = await ask<CheckReport>(locationOf(options).runtimeDir, check, note);
    if (report.sessions === 0)
      throw new Error('no session has been recorded yet. Use the app through the gateway first');
    if (report.without_journal > 0)
      note(
        `warning: ${plural(report.without_journal, 'further session')} had no journal, and could not be rebuilt. The log says why.`,
      );
    const isSafe = report.same === report.sessions;
    printResult(options, { safe: isSafe, ...report }, describe(report));
    if (!isSafe) process.exitCode = 1;
  },
});
