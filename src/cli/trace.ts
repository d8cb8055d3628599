// Prints a session's journal. It reads the files, so it works while no gateway runs too.

import { findOwner } from '../owners/listing.js';
import { hideInBody, hideInFields, hideInTarget } from '../recovery/journal/credentials.js';
import type { JournalEntry } from '../recovery/journal/entries.js';
import { JournalFiles } from '../recovery/journal/files.js';
import { WorkerNames } from '../runtime/worker-names.js';
import { hashId, isHashStart, shortHash } from '../sessions/ids.js';
import type { Cause } from '../sessions/lifecycle.js';
import type { RecordedEvent } from '../sessions/recorded.js';
import { CAUSE_TEXT } from '../sessions/refusals.js';
import { booleanOption, command, JSON_OPTION, locationOf } from './options.js';
import { print, printJson, table } from './output.js';
import { findEvenIfForgotten } from './owner-rows.js';

const MAX_SHOWN_LENGTH = 100;

/** One line of a trace. */
interface Step {
  readonly at: string;
  readonly worker: string;
  readonly event: 'request' | 'reply' | 'message' | 'rebuild' | 'rebuilt' | 'rebuild failed' | 'over';
  readonly call?: number;
  readonly text: string;
  readonly headers?: [string, string][];
  readonly body?: string;
}

function withCause(state: string, cause: Cause | null | undefined): string {
  return cause ? `${state} (${cause}): ${CAUSE_TEXT[cause]}` : state;
}

function* stepsOf(entries: JournalEntry[], reveals: boolean): Generator<Step> {
  const bodyOf = (bytes: Buffer | undefined) => (reveals ? String(bytes ?? '') : hideInBody(String(bytes ?? '')));
  const eventsOf = (events: RecordedEvent[]) =>
    events.flatMap(([name, data]) => (name === '' ? [] : bodyOf(data))).join('\n');
  const uploadOf = (call: number) =>
    Buffer.concat(entries.flatMap((entry) => (entry.type === 'upload' && entry.call === call ? entry.upload : [])));
  const sentAtMs = new Map<number, number>();
  let owner = '';
  for (const entry of entries) {
    if (entry.type === 'start' || entry.type === 'call' || (entry.type === 'tried' && !entry.failure))
      owner = entry.worker;
    if (!('atMs' in entry)) continue;
    const step = { at: new Date(entry.atMs).toISOString(), worker: 'worker' in entry ? entry.worker : owner };
    if (entry.type === 'call' || entry.type === 'message') sentAtMs.set(entry.call, entry.atMs);
    if (entry.type === 'call') {
      const { call, request, replaces } = entry;
      const pairs = request.fields.flatMap((name, at, all): [string, string][] =>
        at % 2 ? [] : [[name, all[at + 1] ?? '']],
      );
      const target = reveals ? request.target : hideInTarget(request.target);
      const text = `${request.method} ${target}${replaces ? ` (call ${replaces} again)` : ''}`;
      yield {
        ...step,
        event: 'request',
        call,
        text,
        headers: reveals ? pairs : hideInFields(pairs),
        body: bodyOf(request.body ?? uploadOf(call)),
      };
    } else if (entry.type === 'reply') {
      const { call, reply, atMs } = entry;
      const text = `${reply.status ?? 'more'} after ${Math.round(atMs - (sentAtMs.get(call) ?? atMs))} ms`;
      yield { ...step, event: 'reply', call, text, body: reply.events ? eventsOf(reply.events) : bodyOf(reply.body) };
    } else if (entry.type === 'message')
      yield { ...step, event: 'message', call: entry.call, text: '', body: eventsOf([entry.message]) };
    else if (entry.type === 'left') yield { ...step, event: 'reply', call: entry.call, text: 'its client left' };
    else if (entry.type === 'try') yield { ...step, event: 'rebuild', text: `because of ${entry.why}` };
    else if (entry.type === 'tried')
      yield { ...step, event: entry.failure ? 'rebuild failed' : 'rebuilt', text: entry.failure ?? '' };
    else yield { ...step, event: 'over', text: withCause(entry.state, entry.cause) };
  }
}

export const trace = command({
  command: 'trace <id>',
  describe: "Print a recorded session's calls and rebuilds",
  builder: (yargs) =>
    yargs
      .positional('id', { type: 'string', demandOption: true, describe: "A session's ID, or the start of its hash" })
      .option('show-credentials', booleanOption('Hide nothing in headers, queries and bodies'))
      .option('json', { ...JSON_OPTION, describe: 'Print JSON, with headers and whole bodies' })
      .example('$0 trace 3f2a9c1b04de', ''),
  handler(options) {
    const { id } = options;
    const location = locationOf(options);
    const { runtimeDir } = location;
    const journals = new JournalFiles(runtimeDir);
    const record = findOwner(runtimeDir, id) ?? findEvenIfForgotten(location, id);
    const isNamed = (hash: string) =>
      hash === (record?.hash ?? hashId(id)) || (!record && isHashStart(id) && hash.startsWith(id));
    const [hash, other] = journals
      .list()
      .map(([name]) => name)
      .filter(isNamed);
    if (other) throw new Error(`several sessions' hashes start with ${id}. Give more digits.`);
    if (!hash && !record)
      throw new Error(`no session or journal in ${runtimeDir} has this ID, or a hash that starts so`);
    const steps = hash ? [...stepsOf([...journals.read(hash)], options['show-credentials'] === true)] : [];
    const session = shortHash(hash ?? record?.hash ?? '');
    const { state = 'forgotten', cause = null } = record ?? {};
    if (options.json) return printJson({ session, state, cause, has_journal: hash !== undefined, steps });
    const names = new WorkerNames(runtimeDir).load();
    const rows = steps.map(({ at, worker, call = '', event, text, body = '' }) => {
      const shown = body.length > MAX_SHOWN_LENGTH ? `${body.slice(0, MAX_SHOWN_LENGTH)}…` : body;
      return [
        at,
        `${names.get(worker) ?? ''} ${worker.slice(0, 8)}`.trim(),
        call,
        event,
        `${text} ${shown.replaceAll('\n', ' ')}`.trim(),
      ];
    });
    print(`Session ${session} is ${withCause(state, cause)}`);
    if (hash) print(table([['TIME', 'WORKER', 'CALL', 'EVENT', ''], ...rows]));
    else print('It has no journal: the gateway ran without --recover, or the log says why the journal was given up.');
  },
});
