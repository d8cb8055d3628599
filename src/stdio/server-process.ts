// The MCP server: a child process that reads and writes one message on each line.

import { type ChildProcessByStdio, spawn } from 'node:child_process';
import type { Readable, Writable } from 'node:stream';
import { describeExit } from '../system/text.js';
import type { ServerCommand } from './launch.js';
import { type Message, readMessages } from './messages.js';

const NEWLINE = 0x0a;
/** A child of the server may hold its stdout open, so the end of that is awaited only for so long after the exit. */
const LAST_OUTPUT_MS = 100;
const QUOTED_CHARACTERS = 200;
const LOGGED_CHARACTERS = 4096;

export interface ServerListener {
  onMessage(message: Message): void;
  /** Comes once. `what` completes a sentence about the server. With `hasBrokenProtocol`, the bridge has ended it. */
  onEnd(what: string, hasBrokenProtocol: boolean): void;
}

export class ServerProcess {
  hasEnded = false;
  /** The last line on stdout that was no message, shortened and quoted. */
  strayText: string | undefined;
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  #line: Buffer[] = [];
  #lineBytes = 0;

  constructor(
    { program, args, env }: ServerCommand,
    private readonly maxLineBytes: number,
    private readonly listener: ServerListener,
  ) {
    // The server stays in the worker's process group and shares its log, so the gateway ends it and relays its stderr.
    const child = spawn(program, args, { env, stdio: ['pipe', 'pipe', 'inherit'] });
    this.#child = child;
    child.on('error', (error) => this.#end(`could not start (${error.message})`));
    child.on('exit', (code, signal) => {
      const end = () => this.#end(describeExit(code, signal));
      child.on('close', end);
      setTimeout(() => setImmediate(end), LAST_OUTPUT_MS);
    });
    // A write fails only if the server has closed its stdin, and its exit then says more.
    child.stdin.on('error', () => {});
    child.stdout.on('data', (chunk: Buffer) => this.#read(chunk));
    child.stdout.on('end', () => this.#endLine());
  }

  /** How much the server has been sent, and has not read. */
  get unreadBytes(): number {
    return this.#child.stdin.writableLength;
  }

  send({ text }: Message): void {
    this.#child.stdin.write(Buffer.from(`${text}\n`));
  }

  setPaused(isPaused: boolean): void {
    if (isPaused) this.#child.stdout.pause();
    else this.#child.stdout.resume();
  }

  /** This is how MCP asks a server to exit. */
  closeInput(): void {
    this.#child.stdin.end();
  }

  kill(what: string): void {
    this.#child.kill('SIGKILL');
    this.#end(what, true);
  }

  #read(chunk: Buffer): void {
    for (let start = 0; start < chunk.length && !this.hasEnded; ) {
      const newline = chunk.indexOf(NEWLINE, start);
      const end = newline < 0 ? chunk.length : newline;
      this.#line.push(chunk.subarray(start, end));
      this.#lineBytes += end - start;
      if (this.#lineBytes > this.maxLineBytes)
        this.kill(`wrote a line longer than limits.body, ${this.maxLineBytes} bytes`);
      else if (newline >= 0) this.#endLine();
      start = end + 1;
    }
  }

  #endLine(): void {
    const text = Buffer.concat(this.#line).toString().trim();
    this.#line = [];
    this.#lineBytes = 0;
    if (text === '') return;
    const messages = readMessages(text);
    if (!messages) this.#onStrayText(text);
    for (const message of messages ?? []) this.listener.onMessage(message);
  }

  /** A banner does no harm. But a result that other text has run into is lost, and its client would wait for ever. */
  #onStrayText(text: string): void {
    this.strayText = JSON.stringify(text.slice(0, QUOTED_CHARACTERS));
    console.error(`not an MCP message, on stdout: ${text.slice(0, LOGGED_CHARACTERS)}`);
    if (text.includes('"jsonrpc"') && /"(result|error)"\s*:/.test(text)) this.kill('wrote a reply that cannot be read');
  }

  #end(what: string, hasBrokenProtocol = false): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.#line = [];
    this.#child.stdout.destroy();
    this.listener.onEnd(what, hasBrokenProtocol);
  }
}
