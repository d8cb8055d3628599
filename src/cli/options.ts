// What the definitions of the commands share.
import { resolve } from 'node:path';
import type { Argv, CommandModule } from 'yargs';
import { parseDurationMs } from '../config/duration.js';
import { chooseFile, type Location, locate } from '../config/locate.js';

export interface GlobalOptions {
  config: string | undefined;
  'runtime-dir': string | undefined;
  /** The words after `--`. */
  '--'?: (string | number)[];
}

/** Lets a command's handler take its types from its builder. */
export function command<Options>(module: {
  command: string;
  describe: string;
  builder: (yargs: Argv<GlobalOptions>) => Argv<Options>;
  handler: (options: Options) => Promise<void> | void;
}): CommandModule<GlobalOptions, GlobalOptions> {
  return module as unknown as CommandModule<GlobalOptions, GlobalOptions>;
}

export function booleanOption(describe: string) {
  return { type: 'boolean', describe } as const;
}

export function textOption(describe: string) {
  return { type: 'string', requiresArg: true, describe } as const;
}

export function durationOption(describe: string) {
  const coerce = (text: string | string[]) => {
    if (Array.isArray(text)) throw new Error(`the durations ${text.join(' and ')} are given for one flag. Keep one`);
    return parseDurationMs(text);
  };
  return { ...textOption(describe), coerce };
}

export const JSON_OPTION = booleanOption('Print JSON');

/** Where the gateway that a command is aimed at keeps its files. */
export function locationOf(options: GlobalOptions): Location {
  const location = locate(chooseFile(options.config));
  const given = options['runtime-dir'];
  return given === undefined ? location : { ...location, runtimeDir: resolve(given) };
}
