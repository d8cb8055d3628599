import type { GatewayParts } from '../gateway/parts.js';
import { takeActivatedSocket } from '../runtime/socket-activation.js';
import { type Address, formatAddress } from '../sessions/worker.js';
import { keepRequestsYoung } from '../system/heap.js';
import { NonBlockingWriter } from '../system/non-blocking-writer.js';
import { APP_ARGUMENT, configFlags, configSource } from './config-flags.js';
import { booleanOption, command } from './options.js';
import { printableLines } from './output.js';

/** Reports the failure, and makes sure that the process exits even if nobody reads its output. */
async function finish(output: NonBlockingWriter, failure: Error | undefined): Promise<void> {
  const errors = new NonBlockingWriter(process.stderr.fd);
  await output.flush();
  if (failure) {
    process.exitCode = 1;
    errors.write(printableLines(`error: ${failure.message}`));
    await errors.flush();
  }
  // This timer fires only if something else holds the process open.
  setInterval(() => {
    // Node's own exit would wait for a write that blocks.
    if (output.isWriting || errors.isWriting) process.kill(process.pid, 'SIGKILL');
    if (process.stderr.writableLength > 0) process.exit();
  }, 1000).unref();
  output.close();
  errors.close();
}

function summaryOf({ config, address, adminAddress, workerRegistry }: GatewayParts): string {
  const urlOf = (at: Address, scheme = 'http') =>
    'path' in at ? formatAddress(at) : `${scheme}://${formatAddress(at)}`;
  const ready = workerRegistry.list().filter(({ state }) => state === 'ready');
  const path = config.workers.kind === 'started' && config.workers.stdio && 'port' in address ? '/mcp' : '';
  return [
    '',
    `  Serving on   ${urlOf(address, config.tls && 'https')}${path}`,
    `  Preset       ${config.preset}`,
    `  Workers      ${ready.length} ready`,
    `  Status page  ${adminAddress ? urlOf(adminAddress) : 'off (--admin 9090 turns it on)'}`,
    '',
    '  Press Ctrl-C to stop.',
    '',
  ].join('\n');
}

export const run = command({
  command: 'run [app]',
  describe: 'Run the gateway and its workers in the foreground',
  builder: (yargs) =>
    configFlags(yargs)
      .positional('app', APP_ARGUMENT)
      .option('force', booleanOption('Adopt sessions even if their requests may no longer find them under these rules'))
      .example('$0 run', 'Use gateway.yaml')
      .example('$0 run app:app --workers 4 --preset starlette', 'Use no file')
      .example('$0 run --workers 4 --preset shiny -- shiny run app.py --port {port}', 'Run any command')
      .example('$0 run --stdio -- npx -y @modelcontextprotocol/server-everything', 'Serve a stdio MCP server'),
  async handler(flags) {
    const socket = takeActivatedSocket();
    const source = await configSource(flags);
    // These are slow to load, and the help does without them.
    const { Gateway } = await import('../gateway/gateway.js');
    const { standardOutput } = await import('../system/logger.js');
    const { watchFile } = await import('../system/watch-file.js');
    keepRequestsYoung();
    const output = standardOutput();
    const gateway = new Gateway(source.load(), output, source.path === undefined ? undefined : source.load);
    const reload = () => gateway.reload().catch((error) => gateway.log.error({}, `not reloaded: ${error.message}`));
    const stopWatching = source.path === undefined ? undefined : watchFile(source.path, reload);
    process.on('SIGHUP', reload);
    for (const signal of ['SIGTERM', 'SIGINT']) {
      let firstAtMs: number | undefined;
      process.on(signal, () => {
        // npm passes on a Ctrl-C that the terminal has sent already, which must not count as a second Ctrl-C.
        const isFirst = firstAtMs === undefined;
        firstAtMs ??= performance.now();
        const isSecond = performance.now() - firstAtMs > 500;
        if (isSecond) gateway.hurry();
        if (isFirst || isSecond) void (isFirst && signal === 'SIGTERM' ? gateway.terminate() : gateway.stop());
      });
    }
    await gateway.start({ force: flags.force, socket }).catch(() => {});
    if (process.stdout.isTTY && gateway.isReady) output.writer.write(printableLines(summaryOf(gateway)));
    const failure = await gateway.stopped;
    await stopWatching?.();
    await finish(output.writer, failure);
  },
});
