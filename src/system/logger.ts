import { createRequire } from 'node:module';
import { type DestinationStream, type LevelWithSilent, type Logger, pino, stdTimeFunctions } from 'pino';
import type { PrettyOptions } from 'pino-pretty';
import { NonBlockingWriter } from './non-blocking-writer.js';
import { printable } from './text.js';

export type LogSink = DestinationStream;

export function createLogger(level: LevelWithSilent, sink: LogSink): Logger {
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters }, sink);
}

/** Standard output: readable on a terminal, and JSON lines otherwise. */
export function standardOutput(): LogSink & { writer: NonBlockingWriter } {
  const options: PrettyOptions = {
    singleLine: true,
    translateTime: 'SYS:HH:MM:ss',
    ignore: 'worker,output',
    messageFormat: ({ worker, output, msg }) =>
      `${worker ? `${worker}${output ? ' |' : ''} ` : ''}${printable(String(msg))}`,
  };
  // pino-pretty is slow to load, so only a terminal pays for it.
  const pretty = process.stdout.isTTY
    ? createRequire(import.meta.url)('pino-pretty').prettyFactory(options)
    : undefined;
  const format = (line: string): string => (pretty ? pretty(line) : line);
  const writer = new NonBlockingWriter(1, (count) => {
    const msg = `dropped ${count} lines of this log, as they were not read in time`;
    return format(`${JSON.stringify({ level: 'warn', time: new Date().toISOString(), msg })}\n`);
  });
  return { write: (line) => writer.write(format(line)), writer };
}
