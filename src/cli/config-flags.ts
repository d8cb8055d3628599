// The flags that can stand in for a config file, or override its values.
import { resolve } from 'node:path';
import type { Argv } from 'yargs';
import type { Config } from '../config/config.js';
import { chooseFile, DEFAULT_FILE } from '../config/locate.js';
import { presetNames } from '../config/preset-files.js';
import { booleanOption, type GlobalOptions, textOption } from './options.js';
import { uvicornCommand } from './uvicorn.js';

interface ConfigFlags extends GlobalOptions {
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

export async function configSource(flags: ConfigFlags): Promise<ConfigSource> {
  // The schema is slow to load, and `owners` and the help do without it.
  const { loadConfig } = await import('../config/load.js');
  const given = flags['--']?.length ? flags['--'].map(String) : undefined;
  const words = flags.app === undefined ? given : uvicornCommand(flags.app, given ?? []);
  const overrides = {
    listen: flags.listen,
    'admin.listen': flags.admin,
    fronts: flags.fronts,
    runtime_dir: flags['runtime-dir'] && resolve(flags['runtime-dir']),
    'workers.count': flags.workers,
    'workers.max_sessions': flags['max-sessions'],
    'workers.per_session': flags['per-session'],
    'workers.max': flags['max-workers'],
    'workers.preload': flags.preload,
    'workers.stdio': flags.stdio,
    // One quoted word is a whole command line.
    'workers.command': words?.length === 1 ? words[0] : words,
    'sessions.preset': flags.preset,
    'sessions.recover': flags.recover === '' ? 'replay' : flags.recover,
  };
  // With no file, flags that describe a gateway are all of its configuration, and any mistake is theirs.
  const hasFlags = Object.entries(overrides).some(([key, value]) => key !== 'runtime_dir' && value !== undefined);
  const path = chooseFile(flags.config) ?? (hasFlags ? undefined : DEFAULT_FILE);
  return { path, load: () => loadConfig(path, overrides) };
}
