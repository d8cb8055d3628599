import { createRequire } from 'node:module';
import { type DestinationStream, destination, type Logger, pino, stdTimeFunctions } from 'pino';
import type { PrettyOptions } from 'pino-pretty';
import type { LogLevel } from '../config/config.js';
import { printable } from '../system/text.js';
import { until } from '../system/wait.js';

/** Lines past this are dropped: a reader that stalls must not stall the gateway. */
const MAX_UNWRITTEN_BYTES = 16 * 1024 * 1024;

export type LogSink = DestinationStream;

export function createLogger(level: LogLevel, sink: LogSink): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters }, sink);
}

/** Standard output: readable on a terminal, and JSON lines otherwise. */
export function standardOutput(): LogSink & { flush(): Promise<void> } {
  const out = destination({ fd: 1, sync: false, maxLength: MAX_UNWRITTEN_BYTES });
  out.on('error', () => {});
  let drained = true;
  out.on('drain', () => {
    drained = true;
  });
  const options: PrettyOptions = {
    singleLine: true,
    translateTime: 'SYS:HH:MM:ss',
    ignore: 'worker,output',
    messageFormat: ({ worker, output, msg }) =>
      `${worker ? `${worker}${output ? ' |' : ''} ` : ''}${printable(String(msg))}`,
  };
  const pretty = process.stdout.isTTY
    ? createRequire(import.meta.url)('pino-pretty').prettyFactory(options)
    : undefined;
  return {
    write(line) {
      drained = false;
      out.write(pretty ? pretty(line) : line);
    },
    flush: async () => void (await until(() => drained, 1000, 5)),
  };
}
