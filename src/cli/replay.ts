import { ask } from '../admin/control.js';
import type { CheckReport } from '../recovery/replay/check.js';
import { plural, printable } from '../system/text.js';
import { booleanOption, command, JSON_OPTION, locationOf, textOption } from './options.js';
import { note, printResult, table } from './output.js';

const SIDE_EFFECTS =
  'The recorded calls are sent again, to an extra worker. Whatever they do outside that worker will happen again.';

const UNSEEN =
  'It cannot see effects outside the worker, which a rebuild repeats, nor state that no reply shows, such as a card that is face down.';

const FIRST_COOKIE =
  "A rebuild sends the session's cookie with its first request too. State that the app creates only for a visitor without one is then missing.";

function describe(report: CheckReport): string {
  const { sessions, finished, same, same_with_ignore: sameWithIgnore, ignore, routes } = report;
  const share =
    `${same} of ${plural(sessions, 'session')} came out the same (${Math.floor((100 * same) / sessions)}%). ` +
    // A gateway of an earlier release does not count them.
    (finished === undefined
      ? ''
      : `${finished} of the ${sessions} had finished; a session shows only the calls that it has made.`);
  const cookie = report.began_with_cookie > 0 ? `\n${FIRST_COOKIE}` : '';
  if (same === sessions) return `${share}\nSafe to recover, as far as this check can see. ${UNSEEN}${cookie}`;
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
    const causes = Object.entries(report.without_journal_by_cause ?? {}).map(([cause, count]) => `${count} ${cause}`);
    const further = plural(report.without_journal, report.sessions > 0 ? 'further session' : 'session');
    const unrecoverable = `${further} had no journal, and could not be rebuilt (${causes.join(', ')})`;
    if (report.sessions === 0)
      throw new Error(
        report.without_journal > 0
          ? unrecoverable
          : 'no session has been recorded yet. Use the app through the gateway first, with --recover record, which also keeps the journals of finished sessions',
      );
    if (report.without_journal > 0) note(`warning: ${unrecoverable}`);
    const isSafe = report.same === report.sessions;
    printResult(options, { safe: isSafe, ...report }, describe(report));
    if (!isSafe) process.exitCode = 1;
  },
});
