import { dirname } from 'node:path';
import { Document, visit } from 'yaml';
import { ask } from '../admin/control.js';
import type { Status } from '../admin/status.js';
import { mergedSection, type Written } from '../advice/merge.js';
import type { Suggestion, Verdict } from '../advice/warnings.js';
import { chooseFile } from '../config/locate.js';
import { withPreset } from '../config/presets.js';
import { validate } from '../config/problems.js';
import { presetSchema } from '../config/schema.js';
import { YamlFile } from '../config/yaml-file.js';
import { isObject } from '../rules/json.js';
import { messageOf } from '../system/log.js';
import { printable } from '../system/text.js';
import { command, JSON_OPTION, locationOf } from './options.js';
import { note, printResult } from './output.js';

const NOTHING_FOUND =
  'No missing rule has been found. Use the app through the gateway for two sessions or more, and then ask again.\n' +
  'Some IDs cannot be found, such as those that clients choose and put in a path: see docs/rules.md.';
const UNSEEDED_NOTE =
  'A route that also takes an existing ID cannot be a seed, even if it was one before. The sessions that it starts take no seat, ' +
  'and last for linger. A restart loses those that have been quiet for close_retry_window, so raise that if they can be quiet for longer.';
const NOT_ALL_ROUTED =
  'These rules were tried, and do not route all the traffic that was seen. Correct what the notes mark as NOT ROUTED before you use them.';

/** Has the gateway try the section, as a reload would read it, on its samples. */
async function tryOut(runtimeDir: string, baseDir: string, section: () => Written): Promise<Verdict> {
  try {
    const { sessions } = validate(presetSchema, { sessions: section() }, new Map());
    const rules = withPreset(sessions, baseDir, process.env);
    return await ask<Verdict>(runtimeDir, { command: 'try-rules', rules });
  } catch (error) {
    return { unrouted: [], doubts: [`These rules could not be tried: ${messageOf(error)}`] };
  }
}

function asYaml(sessions: object, notes: string[]): string {
  const document = new Document({ sessions }, { aliasDuplicateObjects: false });
  visit(document, {
    // Each source of IDs fits on a line.
    Map(_, node, ancestors) {
      node.flow = ancestors.length > 3 && !node.has('match');
    },
  });
  return [...notes.map((text) => `# ${printable(text)}`), document.toString({ lineWidth: 0 }).trimEnd()].join('\n');
}

export const suggest = command({
  command: 'suggest',
  describe: 'Print the rules that would route the traffic which the running gateway has seen',
  builder: (yargs) =>
    yargs.option('json', JSON_OPTION).example('$0 suggest', 'Prints a sessions section for gateway.yaml'),
  async handler(options) {
    const { runtimeDir } = locationOf(options);
    const suggestion = await ask<Suggestion>(runtimeDir, { command: 'suggest' });
    const status = await ask<Status>(runtimeDir, { command: 'status' });
    const path = chooseFile(options.config);
    const file = path === undefined ? undefined : new YamlFile(path);
    const baseDir = dirname(path ?? '.');
    const preset = suggestion.rules.preset ?? status.preset;
    const presetIds = suggestion.rules.id && withPreset({ preset }, baseDir, process.env).id;
    const mergedWith = (own: unknown) => mergedSection(isObject(own) ? own : {}, preset, presetIds, suggestion);
    const sessions = mergedWith(file?.asWritten('sessions'));
    const withVariablesFilled = () => mergedWith((file?.value(process.env) as Written | undefined)?.sessions);
    const hasFindings = suggestion.notes.length > 0;
    if (!hasFindings) note(NOTHING_FOUND);
    const { unrouted, doubts } = hasFindings
      ? await tryOut(runtimeDir, baseDir, withVariablesFilled)
      : { unrouted: [], doubts: [] };
    const notes = [
      ...suggestion.notes,
      ...(hasFindings && 'linger' in sessions ? [UNSEEDED_NOTE] : []),
      ...doubts.map((text) => `${text}.`),
      ...unrouted.map((text) => `NOT ROUTED: ${text}.`),
    ];
    printResult(options, { sessions, notes, unrouted }, asYaml(sessions, notes));
    if (unrouted.length === 0) return;
    note(NOT_ALL_ROUTED);
    process.exitCode = 1;
  },
});
