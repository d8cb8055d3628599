// The flags that can stand in for a config file, or override its values.
import { resolve } from 'node:path';
import type { Argv } from 'yargs';
import type { Config } from '../config/config.js';
import { chooseFile, DEFAULT_FILE } from '../config/locate.js';
import { presetNames } from '../config/preset-files.js';
import { booleanOption, type GlobalOptions, textOption } from './options.js';
import { uvicornCommand } from './uvicorn.js';

interface ConfigFlags extends GlobalOptions {
  /** The command's name comes first. */
  _?: (string | number)[];
  app?: string;
  listen?: string;
  admin?: string;
  workers?: string;
  preset?: string;
  fronts?: string;
  recover?: string;
  'max-sessions'?: string;
  'per-session'?: boolean;
  'max-workers'?: string;
  preload?: boolean;
  stdio?: boolean;
}

export const APP_ARGUMENT = {
  type: 'string',
  describe: 'MODULE:APP, to run with uvicorn. Words after -- are further flags of uvicorn',
} as const;

export function configFlags(yargs: Argv<GlobalOptions>): Argv<ConfigFlags> {
  return yargs
    .option('listen', textOption('PORT, HOST:PORT or unix:PATH'))
    .option('admin', textOption('Where to serve the status page and the metrics: PORT'))
    .option('workers', textOption('How many workers to start'))
    .option('preset', textOption(`One of ${presetNames().join(', ')}`))
    .option('recover', {
      type: 'string',
      describe: "Rebuild a dead worker's sessions; with the value record, only keep journals",
    })
    .option('fronts', textOption('How many processes accept requests'))
    .option('max-sessions', textOption('Open sessions on each worker'))
    .option('per-session', booleanOption('Give each session a process of its own'))
    .option('max-workers', textOption('With --per-session or --stdio: how many sessions at once'))
    .option('preload', booleanOption('Import a uvicorn app once, and fork the workers'))
    .option('stdio', booleanOption('Serve an MCP server that speaks stdio, with a process for each session'));
}

interface ConfigSource {
  /** Undefined if the flags are all there is. */
  readonly path: string | undefined;
  load(): Config;
}

/** The key of the file that each flag overrides. */
const KEYS = {
  listen: 'listen',
  admin: 'admin.listen',
  fronts: 'fronts',
  'runtime-dir': 'runtime_dir',
  workers: 'workers.count',
  'max-sessions': 'workers.max_sessions',
  'per-session': 'workers.per_session',
  'max-workers': 'workers.max',
  preload: 'workers.preload',
  stdio: 'workers.stdio',
  preset: 'sessions.preset',
  recover: 'sessions.recover',
} as const;
const RECOVER_WORDS = new Map<string | undefined, string>([
  ['', 'replay'],
  ['true', 'replay'],
  ['false', 'off'],
]);
const FLAGS = Object.keys(KEYS) as (keyof typeof KEYS)[];

/** Words a problem of the command line with the flags that were typed, in place of their keys. Quoted text stays. */
function withFlagNames(problem: string): string {
  const [, text] = /^the command line: (.*)/.exec(problem) ?? [];
  if (text === undefined) return problem;
  return text.replace(/"[^"]*"|^[\w.]+|\w+\.\w+/g, (key) => {
    const flag = FLAGS.find((name) => KEYS[name] === key && !text.includes(`Remove --${name}`));
    return flag ? `--${flag}` : key === 'workers.command' ? 'the command' : key;
  });
}

function noServer({ _: [name] = [], stdio }: ConfigFlags): Error {
  const start = `session-gateway ${name}`;
  if (stdio) return new Error(`--stdio needs the server's command. Type "${start} --stdio -- COMMAND"`);
  const ways = name === 'explain' ? 'Add "-- COMMAND"' : `Type "${start} MODULE:APP" or "${start} -- COMMAND"`;
  return new Error(
    `there is no ${DEFAULT_FILE} here. ${ways}, name a file with -c, or write one with "session-gateway init"`,
  );
}

export async function configSource(flags: ConfigFlags): Promise<ConfigSource> {
  // The schema is slow to load, and `owners` and the help do without it.
  const { loadConfig } = await import('../config/load.js');
  if (flags.recover?.includes(':'))
    throw new Error(`--recover took "${flags.recover}" for its value. Type "${flags.recover} --recover"`);
  const given = flags['--']?.length ? flags['--'].map(String) : undefined;
  const words = flags.app === undefined ? given : uvicornCommand(flags.app, given ?? []);
  const overrides = {
    ...Object.fromEntries(FLAGS.map((name) => [KEYS[name], flags[name]])),
    runtime_dir: flags['runtime-dir'] && resolve(flags['runtime-dir']),
    // One quoted word is a whole command line.
    'workers.command': words?.length === 1 ? words[0] : words,
    'sessions.recover': RECOVER_WORDS.get(flags.recover) ?? flags.recover,
  };
  const path = chooseFile(flags.config);
  const load = () => {
    if (path === undefined && words === undefined) throw noServer(flags);
    try {
      return loadConfig(path, overrides);
    } catch (error) {
      if (error instanceof Error) error.message = error.message.split('\n').map(withFlagNames).join('\n');
      throw error;
    }
  };
  return { path, load };
}
