// A worker writes to a file rather than a pipe, so that it can outlive the gateway and never waits for it. This relays
// the file to the log, and keeps it small. Logging a line costs the gateway far more than printing it costs a worker, so
// each turn relays only a share, and a backlog that grows past the file's limit is dropped.
import fs from 'node:fs';
import { StringDecoder } from 'node:string_decoder';
import { readIfPresent, removeQuietly } from '../../system/files.js';
import type { PoolContext } from '../context.js';
import { unlessAbsent } from '../proc/process-table.js';
import { workerFile } from '../records.js';

/** A larger file is emptied as soon as all of it has been relayed. At twice this size, it is emptied anyway. */
const FILE_BYTES = 4 * 1024 * 1024;
const MAX_LINE_LENGTH = 16 * 1024;
const TAIL_LINES = 30;
/** What one turn relays, for all workers together. */
const TURN_LINES = 1000;
const TURN_BYTES = 256 * 1024;
const buffer = Buffer.allocUnsafe(TURN_BYTES);

export function relayAll(outputs: Output[]): void {
  const waiting = outputs.filter((output) => output.backlog() > 0);
  for (const output of waiting) output.relay(1 / waiting.length);
}

export class Output {
  /** For the worker's stdout and stderr. It appends, so that the file can be emptied under the worker. */
  readonly fd: number;
  readonly #tail: string[] = [];
  #offsetPath: string | undefined;
  readonly #decoder = new StringDecoder();
  #offset: number;
  #unfinished = '';

  /** `writer` is the PID of a worker that runs already, through which its file is found even if it was removed. */
  constructor(
    id: string,
    private readonly name: string,
    private readonly context: PoolContext,
    writer?: number,
  ) {
    const path = workerFile(context.runtimeDir, id, 'log');
    const stdout = `/proc/${writer}/fd/1`;
    const wasRemoved = writer !== undefined && unlessAbsent(() => fs.readlinkSync(stdout)) === `${path} (deleted)`;
    this.#offsetPath = workerFile(context.runtimeDir, id, 'offset');
    this.#offset = Number(readIfPresent(this.#offsetPath)) || 0;
    this.fd = fs.openSync(wasRemoved ? stdout : path, 'a+', 0o600);
  }

  /** For a process that no other gateway will adopt, and that must leave no file behind. */
  unlink(id: string): this {
    removeQuietly(workerFile(this.context.runtimeDir, id, 'log'));
    this.#offsetPath = undefined;
    return this;
  }

  /** To append to the sentence that says why the process failed. A single line of output stays on that line. */
  get lastLines(): string {
    const tail = this.#tail;
    return tail.length === 0 ? '' : ` Its last output:${tail.length === 1 ? ' ' : '\n'}${tail.join('\n')}`;
  }

  backlog(): number {
    try {
      const { size } = fs.fstatSync(this.fd);
      if (size < this.#offset) this.#offset = 0;
      return size - this.#offset;
    } catch {
      return 0;
    }
  }

  /** Relays this share of one turn's lines and bytes. */
  relay(share: number): void {
    try {
      const bytes = this.#read(Math.ceil(TURN_BYTES * share));
      const taken = bytes.subarray(0, endOfLines(bytes, Math.ceil(TURN_LINES * share)));
      this.#offset += taken.length;
      const left = this.backlog();
      const mustEmpty = this.#offset + left >= (left === 0 ? 1 : 2) * FILE_BYTES;
      // The file is emptied before the lines are logged, to leave the least time in which a line could come and be lost.
      if (mustEmpty) fs.ftruncateSync(this.fd, 0);
      if (mustEmpty) this.#offset = 0;
      this.#split(taken);
      if (mustEmpty) this.#drop(left);
      if (this.#offsetPath === undefined) return;
      // The offset has a fixed width and is written in place, since a file that is emptied first would be flushed to the disk each time.
      const flag = fs.existsSync(this.#offsetPath) ? 'r+' : 'w';
      fs.writeFileSync(this.#offsetPath, String(this.#offset).padEnd(16), { mode: 0o600, flag });
    } catch {
      // Without the offset, the next gateway only logs some lines again.
    }
  }

  /** The worker has ended. Its last lines matter most, so those are the ones that are kept. */
  finish(): void {
    try {
      const backlog = this.backlog();
      this.#offset += Math.max(0, backlog - TURN_BYTES);
      const bytes = this.#read(TURN_BYTES);
      const last = bytes.subarray(startOfLastLines(bytes, 5 * TURN_LINES));
      this.#drop(backlog - last.length);
      this.#split(last);
    } catch {
      // The worker's exit is reported all the same.
    }
    this.close();
  }

  close(): void {
    this.#emit(this.#unfinished);
    fs.closeSync(this.fd);
  }

  #read(most: number): Buffer {
    return buffer.subarray(0, fs.readSync(this.fd, buffer, 0, most, this.#offset));
  }

  #drop(bytes: number): void {
    if (bytes <= 0) return;
    this.#emit(this.#unfinished);
    this.#unfinished = '';
    this.#emit(`(${bytes} bytes of output came too fast, and were skipped)`);
    this.context.registry.droppedOutputBytes += bytes;
  }

  #split(bytes: Buffer): void {
    const lines = (this.#unfinished + this.#decoder.write(bytes)).split(/\r\n?|\n/);
    this.#unfinished = (lines.at(-1) ?? '').length > MAX_LINE_LENGTH ? '' : (lines.pop() ?? '');
    for (const line of lines) this.#emit(line);
  }

  #emit(line: string): void {
    if (line === '') return;
    for (let at = 0; at < line.length; at += MAX_LINE_LENGTH)
      this.context.log.info({ worker: this.name, output: true }, line.slice(at, at + MAX_LINE_LENGTH));
    if (this.#tail.push(line.slice(0, 500)) > TAIL_LINES) this.#tail.shift();
  }
}

/** A progress bar ends its lines with a carriage return alone. */
const endsLine = (bytes: Buffer, at: number) => bytes[at] === 0x0a || (bytes[at] === 0x0d && bytes[at + 1] !== 0x0a);

function endOfLines(bytes: Buffer, lines: number): number {
  let at = 0;
  for (let left = lines; at < bytes.length && left > 0; at++) if (endsLine(bytes, at)) left--;
  return at;
}

function startOfLastLines(bytes: Buffer, lines: number): number {
  for (let at = bytes.length - 1, left = lines; at >= 0; at--) if (endsLine(bytes, at) && left-- === 0) return at + 1;
  return 0;
}
