import yargs from 'yargs';
import { DEFAULT_FILE } from '../config/locate.js';
import { codeOf, messageOf } from '../system/log.js';
import { VERSION } from '../system/version.js';
import { check } from './check.js';
import { REPEATABLE } from './curl.js';
import { drain } from './drain.js';
import { explain } from './explain.js';
import { init } from './init.js';
import { note } from './output.js';
import { owners } from './owners.js';
import { reload } from './reload.js';
import { restart } from './restart.js';
import { run } from './run.js';
import { scale } from './scale.js';
import { status } from './status.js';
import { stop } from './stop.js';

/** Runs one command line, and gives the exit code. */
export async function main(args: string[]): Promise<number> {
  // A reader such as `head` that has seen enough is no error.
  process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? 0 : 1));
  try {
    await yargs(args)
      .scriptName('session-gateway')
      .usage('$0 <command>\n\nRoutes every request to the worker that holds its session, or says why it cannot.')
      .parserConfiguration({
        'populate--': true,
        'parse-positional-numbers': false,
      })
      .option('config', {
        alias: 'c',
        type: 'string',
        requiresArg: true,
        describe: 'The config file',
        defaultDescription: DEFAULT_FILE,
      })
      .option('runtime-dir', { type: 'string', requiresArg: true, describe: "In place of the file's runtime_dir" })
      .command([init, check, run, status, owners, explain, drain, restart, scale, reload, stop])
      .example('$0 run --workers 4 --preset starlette -- uvicorn app:app --uds {socket}', '')
      .example('$0 status', '')
      .check((options) => {
        const repeated = Object.keys(options).find(
          (name) => Array.isArray(options[name]) && !['_', '--', 'workers', 'words', ...REPEATABLE].includes(name),
        );
        return repeated === undefined || `The option ${repeated} is given more than once.`;
      })
      .demandCommand(1, 'Name a command.')
      .recommendCommands()
      .strict()
      .version(VERSION)
      .alias('help', 'h')
      .locale('en')
      .wrap(Math.min(110, process.stdout.columns ?? 110))
      .exitProcess(false)
      .fail((message, error) => {
        throw error instanceof Error ? error : new Error(`${message}\nSee session-gateway --help.`);
      })
      .parseAsync();
    // `run` reports its own failure.
    return Number(process.exitCode ?? 0);
  } catch (error) {
    note(`error: ${messageOf(error)}`);
    return 1;
  }
}
