// What the commands that change a running gateway share.
import type { Argv } from 'yargs';
import { ask, type Command, whileAnswering } from '../admin/control.js';
import { directoryHolder } from '../runtime/directory-lock.js';
import { isRunning } from '../system/process-identity.js';
import { until } from '../system/wait.js';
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

export function printOutcome(options: { json?: boolean }, message: string): void {
  if (options.json) printJson({ ok: true, message });
  else print(message);
}

export async function operate(options: GlobalOptions & { json?: boolean }, command: Command): Promise<void> {
  printOutcome(options, await ask<string>(locationOf(options).runtimeDir, command, note));
}

/** For a command after which the gateway stops. Resolves when it has. */
export async function askToExit<Result>(runtimeDir: string, command: Command): Promise<Result> {
  const holder = directoryHolder(runtimeDir);
  const result = await ask<Result>(runtimeDir, command, note);
  const hasLetGo = () => !holder || directoryHolder(runtimeDir)?.pid !== holder.pid;
  await whileAnswering(runtimeDir, (signal) => until(() => signal.aborted || hasLetGo()));
  // Its exit follows the lock's release at once, unless it is a program that uses the library.
  await until(() => !holder || !isRunning(holder), 2000);
  return result;
}
