import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { DEFAULT_FILE } from '../config/locate.js';
import { DEFAULT_PRESET, presetNames, presetPath } from '../config/preset-files.js';
import { presetFiles } from '../config/presets.js';
import { codeOf } from '../system/log.js';
import { initKubernetes } from './init-kubernetes.js';
import { booleanOption, command } from './options.js';
import { print } from './output.js';

const CONFIG_DIR = fileURLToPath(new URL('../../config', import.meta.url));
const ENTRYPOINT = 'gateway_entrypoint.py';

const OWN_RULES = `  # Rules for a REST API, to be changed to fit. Try them with "session-gateway explain".
  preset: none
  id: { path: "/sessions/{id}/*" } # or header, cookie, query, json
  routes:
    - { match: POST /sessions, role: seed, learn: { json: session.id } }
    - { match: "DELETE /sessions/{id}", role: close }`;

function rulesOf(preset: string): string {
  if (preset === 'none') return OWN_RULES;
  const about = /^(#.*\n)+/.exec(fs.readFileSync(presetPath(preset, '.'), 'utf8'))?.[0] ?? '';
  return `${about.replace(/^#/gm, '  #')}  preset: ${preset}
  # routes: # your own, before the preset's; try them with "session-gateway explain"
  #   - { match: GET /docs, role: stateless }`;
}

function commandOf(preset: string, words: string[]): string {
  if (words.length > 0) return JSON.stringify(words.length === 1 ? words[0] : words).replaceAll('${', () => '$${');
  return presetFiles(preset, '.', {})[0]?.example_command ?? 'uvicorn app:app --uds {socket}';
}

function template(preset: string, words: string[]): string {
  return `# yaml-language-server: $schema=${join(CONFIG_DIR, 'gateway.schema.json')}
listen: 127.0.0.1:8000 # 0.0.0.0:8000 to serve other hosts

workers:
  # Starts one worker, with no shell. It must listen on {socket} or {port}.
  command: ${commandOf(preset, words)}
  count: 4
  # max_sessions: 64 # open sessions on each worker; further ones wait in a queue
  # health_path: /health # if unset, any reply to a probe means ready

sessions:
${rulesOf(preset)}
  # idle_timeout: 2h # when an abandoned session expires

# admin:
#   listen: 127.0.0.1:9090 # metrics and the status page
`;
}

export const init = command({
  command: 'init',
  describe: 'Write a commented config file for a preset',
  builder: (yargs) =>
    yargs
      .option('preset', {
        choices: [...presetNames(), 'none'],
        default: DEFAULT_PRESET,
        requiresArg: true,
        describe: 'The kind of server, or none for rules of your own',
      })
      .option('entrypoint', booleanOption(`Instead, write ${ENTRYPOINT} for NeMo Gym's launcher`))
      .option('kubernetes', booleanOption('Instead, write a Dockerfile and manifests. It replaces no file'))
      .option('force', booleanOption('Replace the file if it exists'))
      .conflicts('kubernetes', ['entrypoint', 'force'])
      .example('$0 init --preset mcp -- uvicorn server:app --uds {socket}', ''),
  handler(options) {
    const file = options.config ?? DEFAULT_FILE;
    const words = (options['--'] ?? []).map(String);
    if (options.kubernetes) {
      const { preset } = options;
      initKubernetes(join(CONFIG_DIR, 'kubernetes'), dirname(file), commandOf(preset, words), rulesOf(preset));
      if (fs.existsSync(file))
        print(`\nThe pods do not read ${file}. Copy its command, preset and rules into kubernetes/gateway.yaml.`);
      return;
    }
    const path = options.entrypoint ? join(dirname(file), ENTRYPOINT) : file;
    const text = options.entrypoint ? fs.readFileSync(join(CONFIG_DIR, ENTRYPOINT)) : template(options.preset, words);
    try {
      fs.writeFileSync(path, text, { flag: options.force ? 'w' : 'wx' });
    } catch (error) {
      throw codeOf(error) === 'EEXIST' ? new Error(`${path} exists already. To replace it, add --force.`) : error;
    }
    const next = options.entrypoint
      ? `set "entrypoint: ${ENTRYPOINT}" and num_workers in the server's Gym config`
      : 'check workers.command, and start it with "session-gateway run"';
    print(`Wrote ${path}. Next, ${next}.`);
  },
});
