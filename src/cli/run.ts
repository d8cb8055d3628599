import { configFlags, configSource } from './config-flags.js';
import { command } from './options.js';

export const run = command({
  command: 'run',
  describe: 'Run the gateway and its workers in the foreground',
  builder: (yargs) =>
    configFlags(yargs)
      .example('$0 run', 'Use gateway.yaml')
      .example('$0 run --workers 4 --preset starlette -- uvicorn app:app --uds {socket}', 'Use no file'),
  async handler(flags) {
    const source = await configSource(flags);
    const { Gateway } = await import('../gateway/gateway.js');
    const { standardOutput } = await import('../gateway/logger.js');
    const { watchFile } = await import('../gateway/watch-file.js');
    const output = standardOutput();
    const gateway = new Gateway(source.load(), output, source.path === undefined ? undefined : source.load);
    const reload = () => gateway.reload().catch((error) => gateway.log.error({}, `not reloaded: ${error.message}`));
    const stopWatching = source.path === undefined ? undefined : watchFile(source.path, reload);
    process.on('SIGHUP', reload);
    for (const signal of ['SIGTERM', 'SIGINT']) {
      let firstAtMs: number | undefined;
      process.on(signal, () => {
        // npm passes on a Ctrl-C that the terminal has sent already, and that is not a second one.
        firstAtMs ??= performance.now();
        if (performance.now() - firstAtMs > 500) gateway.hurry();
        void gateway.stop();
      });
    }
    await gateway.start().catch(() => {});
    const failure = await gateway.stopped;
    await stopWatching?.();
    await output.flush();
    if (failure) throw failure;
  },
});
