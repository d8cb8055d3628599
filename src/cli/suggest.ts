import { Document, visit } from 'yaml';
import { ask } from '../admin/control.js';
import type { Status } from '../admin/status.js';
import type { Suggestion } from '../advice/warnings.js';
import { chooseFile } from '../config/locate.js';
import { withPreset } from '../config/presets.js';
import { YamlFile } from '../config/yaml-file.js';
import { isObject } from '../rules/json.js';
import { printable } from '../system/text.js';
import { command, JSON_OPTION, locationOf } from './options.js';
import { note, printResult } from './output.js';

const NOTHING_FOUND =
  'No missing rule has been found. Use the app through the gateway for two sessions or more, and then ask again.\n' +
  'Some IDs cannot be found, such as those that clients choose and put in a path: see docs/rules.md.';

/** Adds the suggested rules to the file's own section, so that the result can take that section's place. */
function merged(own: Record<string, unknown>, presetInForce: string, { rules }: Suggestion): Record<string, unknown> {
  const preset = rules.preset ?? presetInForce;
  const section: Record<string, unknown> = { preset, ...rules, ...own };
  const listOf = (value: unknown) => [value ?? []].flat();
  section.preset = preset;
  if (rules.routes) section.routes = [...listOf(own.routes), ...rules.routes];
  // A file's `id` replaces its preset's, so the preset's sources are repeated.
  if (rules.id) section.id = [...listOf(own.id ?? withPreset({ preset }, '.', process.env).id), ...rules.id];
  return section;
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
    const { preset } = await ask<Status>(runtimeDir, { command: 'status' });
    const path = chooseFile(options.config);
    const own = path === undefined ? undefined : new YamlFile(path).asWritten('sessions');
    const sessions = merged(isObject(own) ? own : {}, preset, suggestion);
    if (suggestion.notes.length === 0) note(NOTHING_FOUND);
    printResult(options, { sessions, notes: suggestion.notes }, asYaml(sessions, suggestion.notes));
  },
});
