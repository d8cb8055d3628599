// The one session of a bridge, from the start of its server, before any client has come, to that server's end.

import { randomUUID } from 'node:crypto';
import type { ServerResponse } from 'node:http';
import { INTERNAL_ERROR, INVALID_REQUEST } from '../rules/json-rpc.js';
import type { BridgeOrder } from './launch.js';
import { errorText, isRequest, type Message } from './messages.js';
import { answer, Refused } from './replies.js';
import { type ServerListener, ServerProcess } from './server-process.js';
import { Streams } from './streams.js';

const MAX_CALLS = 1000;
const KEEP_ALIVE_MS = 15_000;
/** How long a server has to exit by itself when its session is closed. Then the gateway signals it. */
const CLOSE_MS = 1000;
/** How long the bridge outlives its server, so that the last errors get out, and a prompt next call gets a 404. */
const LAST_REPLIES_MS = 500;
/** A server that exits within this time, with no client, has failed to start. */
const FAILED_START_MS = 10_000;

export class Session implements ServerListener {
  /** Set while the session is open. */
  id: string | undefined;
  protocolVersion: unknown;
  /** Set if the server has ended the session: what it did, as whole sentences. */
  serverFault: string | undefined;
  #state: 'unused' | 'initializing' | 'open' | 'over' = 'unused';
  #server: ServerProcess;
  #initialize: { id: string | undefined; response: ServerResponse; timer: NodeJS.Timeout } | undefined;
  #onClosed: (() => void) | undefined;
  readonly #streams = new Streams((isPaused) => this.#server.setPaused(isPaused));

  constructor(private readonly order: BridgeOrder) {
    this.#server = this.#startServer();
    setInterval(() => this.#streams.keepAlive(!order.isHeadTimed), KEEP_ALIVE_MS);
  }

  /** The reply waits for the server's, since only a result starts a session. */
  initialize(message: Message, response: ServerResponse): void {
    if (this.#state !== 'unused') throw new Refused(400, INVALID_REQUEST, 'This session is initialized already.');
    this.#state = 'initializing';
    if (this.#server.hasEnded) this.#server = this.#startServer();
    const { initializeTimeoutMs } = this.order;
    const overdue = `did not answer initialize within ${initializeTimeoutMs / 1000} s (workers.start_timeout)`;
    const timer = setTimeout(() => this.#server.kill(overdue), initializeTimeoutMs);
    this.#initialize = { id: message.id, response, timer };
    this.#server.send(message);
  }

  post(messages: Message[], response: ServerResponse): void {
    const requests = messages.filter(isRequest);
    const { calls } = this.#streams;
    const ids = new Set(requests.map(({ id }) => id));
    if (ids.size < requests.length || requests.some(({ id = '' }) => calls.has(id)))
      throw new Refused(400, INVALID_REQUEST, 'Another request with this ID is still running.');
    if (calls.size + requests.length > MAX_CALLS)
      throw new Refused(429, INTERNAL_ERROR, `This session has ${MAX_CALLS} calls running, which is the limit.`);
    if (this.#server.unreadBytes > this.order.messageBytes)
      throw new Refused(503, INTERNAL_ERROR, 'The MCP server is not reading its input. Nothing was sent.');
    if (requests.length > 0) this.#streams.openForCalls(response, requests);
    for (const message of messages) {
      this.#server.send(message);
      // A server does not answer a cancelled call, whose stream would stay open for ever.
      if (message.cancels) this.#streams.endCall(message.cancels);
    }
    if (requests.length === 0) answer(response, 202);
  }

  listen(response: ServerResponse): void {
    this.#streams.openStandalone(response);
  }

  /** Resolves once the server has exited, or has had its time. */
  close(timeoutMs = CLOSE_MS): Promise<void> {
    this.#end('The session was closed while this call ran.');
    this.#server.closeInput();
    return new Promise((resolve) => {
      this.#onClosed = resolve;
      if (this.#server.hasEnded) resolve();
      else setTimeout(resolve, timeoutMs);
    });
  }

  onMessage(message: Message): void {
    if (this.#initialize && message.method === undefined && message.id === this.#initialize.id) {
      this.#state = message.isError ? 'over' : 'open';
      this.protocolVersion = message.protocolVersion;
      if (!message.isError) this.id = randomUUID();
      if (this.id) this.#initialize.response.setHeader('mcp-session-id', this.id);
      this.#answerInitialize(200, message.text);
    } else if (this.#state !== 'over') this.#streams.deliver(message);
  }

  onEnd(what: string, hasBrokenProtocol: boolean): void {
    this.#onClosed?.();
    const state = this.#state;
    if (state === 'over') return;
    const { strayText } = this.#server;
    const stray = strayText ? ` It wrote text that is no MCP message to stdout: ${strayText}.` : '';
    console.error(`the MCP server ${what}`);
    // If its worker exited too, a server that cannot start would be started for ever, and no client would learn why.
    if (state === 'unused' && performance.now() < FAILED_START_MS) return;
    if (state === 'unused' || (state === 'open' && this.order.areCallsResent && !hasBrokenProtocol)) process.exit(1);
    this.serverFault = `The MCP server ${what}.${stray} The gateway's log has its output.`;
    this.#end(this.serverFault);
    // A worker that has started no session is discarded by the gateway.
    if (state === 'open') setTimeout(() => process.exit(1), LAST_REPLIES_MS);
  }

  #startServer(): ServerProcess {
    return new ServerProcess(this.order.server, this.order.messageBytes, this);
  }

  #end(why: string): void {
    this.#state = 'over';
    this.id = undefined;
    this.#answerInitialize(502, errorText(this.#initialize?.id, INTERNAL_ERROR, why));
    this.#streams.endAll(why);
  }

  #answerInitialize(status: number, text: string): void {
    if (!this.#initialize) return;
    clearTimeout(this.#initialize.timer);
    answer(this.#initialize.response, status, text);
    this.#initialize = undefined;
  }
}
