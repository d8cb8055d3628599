// What the commands that change a running gateway share.
import type { Argv } from 'yargs';
import { ask, type Command, whileGatewayAnswers } from '../admin/control.js';
import { directoryHolder } from '../runtime/directory-lock.js';
import { isRunning } from '../system/process-identity.js';
import { until } from '../system/wait.js';
import { booleanOption, durationOption, type GlobalOptions, JSON_OPTION, locationOf } from './options.js';
import { note, printResult } from './output.js';

export function drainOptions<Options>(yargs: Argv<Options>) {
  const deadline = durationOption('Stop a draining worker after this long, losing its sessions');
  return yargs
    .option('deadline', { ...deadline, alias: 'timeout' })
    .option(
      'move',
      booleanOption('Rebuild open sessions on other workers, instead of waiting for them. Needs --recover'),
    )
    .option('json', JSON_OPTION);
}

/** Sends a command to the running gateway, and prints its progress and then its result. */
export async function operate(options: GlobalOptions & { json?: boolean }, command: Command): Promise<void> {
  const message = await ask<string>(locationOf(options).runtimeDir, command, note);
  printResult(options, { ok: true, message }, message);
}

/** Sends a command after which the gateway stops, and resolves once the gateway has stopped. */
export async function askToExit<Result>(runtimeDir: string, command: Command): Promise<Result> {
  const holder = directoryHolder(runtimeDir);
  const result = await ask<Result>(runtimeDir, command, note);
  const isLockReleased = () => !holder || directoryHolder(runtimeDir)?.pid !== holder.pid;
  await whileGatewayAnswers(runtimeDir, (signal) => until(() => signal.aborted || isLockReleased()));
  // The process exits right after releasing the lock, unless the gateway runs as a library in another program.
  await until(() => !holder || !isRunning(holder), 2000);
  return result;
}
