// The command line. Each command has a file, which defines its options and prints its result; a new command is such a
// file and a row of `COMMANDS`. Commands reach a running gateway through its control socket (admin/control.ts).
// `owners` reads the owner files instead, so that it also works while no gateway runs.
import yargs from 'yargs';
import { DEFAULT_FILE } from '../config/locate.js';
import { codeOf, messageOf } from '../system/log.js';
import { VERSION } from '../system/version.js';
import { Mistake, overlookedMistake } from './mistakes.js';
import { textOption } from './options.js';
import { note } from './output.js';

/** In the order in which the help lists them. */
const COMMANDS = Object.entries({
  init: async () => (await import('./init.js')).init,
  check: async () => (await import('./check.js')).check,
  run: async () => (await import('./run.js')).run,
  status: async () => (await import('./status.js')).status,
  owners: async () => (await import('./owners.js')).owners,
  explain: async () => (await import('./explain.js')).explain,
  suggest: async () => (await import('./suggest.js')).suggest,
  trace: async () => (await import('./trace.js')).trace,
  replay: async () => (await import('./replay.js')).replay,
  drain: async () => (await import('./drain.js')).drain,
  restart: async () => (await import('./restart.js')).restart,
  scale: async () => (await import('./scale.js')).scale,
  reload: async () => (await import('./reload.js')).reload,
  stop: async () => (await import('./stop.js')).stop,
});

/** Loading code is most of what a command costs, so a command line that starts with a command loads no other. */
function loadCommands(firstWord?: string) {
  const named = COMMANDS.filter(([name]) => name === firstWord);
  return Promise.all((named.length > 0 ? named : COMMANDS).map(([, load]) => load()));
}

/** Runs one command line, and gives the exit code. */
export async function main(args: string[]): Promise<number> {
  // It is no error if a reader such as `head` closes the pipe early.
  process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? 0 : 1));
  const parser = yargs(args);
  try {
    await parser
      .scriptName('session-gateway')
      .usage('$0 <command>\n\nRoutes every request to the worker that holds its session, or says why it cannot.')
      .parserConfiguration({ 'populate--': true, 'parse-positional-numbers': false })
      .option('config', { ...textOption('The config file'), alias: 'c', defaultDescription: DEFAULT_FILE })
      .option('runtime-dir', textOption("In place of the file's runtime_dir"))
      .command(await loadCommands(args[0]))
      .example('$0 run app:app --workers 4 --preset starlette', '')
      .example('$0 status', '')
      .check((options) => overlookedMistake(parser, args, options) ?? true)
      .demandCommand(1)
      .strict()
      .version(VERSION)
      .alias('help', 'h')
      .locale('en')
      .wrap(Math.min(110, process.stdout.columns ?? 110))
      .exitProcess(false)
      .fail((message, error) => {
        // yargs also calls this with no message, for an error that a command has thrown.
        throw message ? new Mistake(message, parser, args) : error;
      })
      .parseAsync();
    // `run` prints its own failure, and sets the exit code itself.
    return Number(process.exitCode ?? 0);
  } catch (error) {
    note(`error: ${error instanceof Mistake ? error.advice(await loadCommands()) : messageOf(error)}`);
    return 1;
  }
}
