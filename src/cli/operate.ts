// What the commands that change a running gateway share.
import type { Argv } from 'yargs';
import { ask, type Command } from '../admin/control.js';
import { durationOption, type GlobalOptions, JSON_OPTION, locationOf } from './options.js';
import { note, print, printJson } from './output.js';

export function drainOptions<Options>(yargs: Argv<Options>) {
  return yargs
    .option('deadline', {
      ...durationOption('Stop a draining worker after this long, losing its sessions'),
      alias: 'timeout',
    })
    .option('json', JSON_OPTION);
}

export async function operate(options: GlobalOptions & { json?: boolean }, command: Command): Promise<void> {
  const message = await ask<string>(locationOf(options).runtimeDir, command, note);
  if (options.json) printJson({ ok: true, message });
  else print(message);
}
