import { printable } from '../system/text.js';

const WRITE_LENGTH = 64 * 1024;

export function print(text: string): void {
  process.stdout.write(`${text}\n`);
}

export function printJson(value: unknown, oneLine = false): void {
  print(JSON.stringify(value, null, oneLine ? undefined : 2));
}

/** Prints a command's result in the form that `--json` chooses. */
export function printResult(options: { json?: boolean }, json: unknown, text: string): void {
  if (options.json) printJson(json);
  else print(text);
}

/** Prints a warning or progress to standard error, so that it stays out of a pipe. */
export function note(text: string): void {
  process.stderr.write(printableLines(text));
}

export function printableLines(text: string): string {
  return `${text.split('\n').map(printable).join('\n')}\n`;
}

type Row = (string | number)[];

export function table(rows: Row[]): string {
  return [...tableLines(() => rows)].join('\n');
}

/** Goes through the rows twice, first for the widths of the columns, and keeps none of them. */
export function* tableLines(rows: () => Iterable<Row>): Generator<string> {
  const cellsOf = (row: Row) => row.map((cell) => printable(String(cell)).replaceAll('\t', '\\t'));
  let widths: number[] | undefined;
  for (const row of rows()) {
    const cells = cellsOf(row);
    widths = (widths ?? cells.map(() => 0)).map((width, column) => Math.max(width, cells[column]?.length ?? 0));
  }
  for (const row of rows()) {
    yield cellsOf(row)
      .map((cell, column) => cell.padEnd(widths?.[column] ?? 0))
      .join('  ')
      .trimEnd();
  }
}

/** What `printJson` prints for an array of these items, one item at a time. */
export function* jsonLines(items: Iterable<unknown>): Generator<string> {
  let previous: string | undefined;
  for (const item of items) {
    yield previous === undefined ? '[' : `${previous},`;
    previous = JSON.stringify([item], null, 2).slice(2, -2);
  }
  yield previous === undefined ? '[]' : `${previous}\n]`;
}

/** Takes lines no faster than the reader of the output does. */
export async function printLines(lines: Iterable<string>): Promise<void> {
  const write = (text: string) => new Promise((resolve) => process.stdout.write(text, resolve));
  let text = '';
  for (const line of lines) {
    text += `${line}\n`;
    if (text.length < WRITE_LENGTH) continue;
    await write(text);
    text = '';
  }
  if (text) await write(text);
}

/** How long ago a time was, such as `90s` or `3h`. */
export function age(since: string, nowMs = Date.now()): string {
  const seconds = Math.max(0, Math.floor((nowMs - Date.parse(since)) / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}
