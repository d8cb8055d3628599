// Passes the messages of a WebSocket whose messages are its session's calls. Each is recorded before it goes on.
//
// The client's socket stays open when the worker's breaks. The router then rebuilds the session, and gives the address of
// the connection on which it did. That replay sends every message that was recorded, so nothing is sent again from here:
// a message that was recorded and not yet sent is dropped, and a reply that was not yet recorded will come again.
import type { Socket } from 'node:net';
import type { Relay, RelayOwner } from '../../front/recorder.js';
import type { RouterChannel } from '../../front/router-channel.js';
import { connect } from '../../proxy/connections.js';
import { type Farewell, MessageSocket, messageToText } from '../../proxy/message-socket.js';
import type { Answer } from '../../routing/router.js';
import { type Ending, NOTHING_YET } from '../../sessions/intent.js';
import type { Refusal } from '../../sessions/refusals.js';

/** With this code uvicorn closes its WebSockets when it stops. */
const SERVICE_RESTART = 1012;
const SERVER_ERROR = 1011;

export class MessageRelay implements Relay {
  readonly #client: MessageSocket;
  /** Undefined while the session is being rebuilt. */
  #worker: MessageSocket | undefined;
  #whenConnected: (() => void) | undefined;
  #isOver = false;

  constructor(
    sockets: { client: Socket; worker: Socket },
    private readonly router: RouterChannel,
    private readonly maxBytes: number,
    private readonly owner: RelayOwner,
  ) {
    this.#client = new MessageSocket(sockets.client, 'server', maxBytes);
    this.#client.onSignOfLife = () => owner.onClientData();
    sockets.client.once('close', () => this.#end('done', this.#client.farewell));
    void this.#passReplies(sockets.worker);
    void this.#passCalls();
  }

  receive(answer: Answer): void {
    const [name, value] = answer;
    if (name === 'cut' && value.sendAgain) this.#leaveWorker(this.#worker);
    else if (name === 'cut' || name === 'revoked' || (name === 'settled' && value)) this.#refuse(value as Refusal);
    else if (name !== 'admission') return;
    else if (!('to' in value)) this.#refuse('refusal' in value ? value.refusal : undefined);
    else {
      this.router.send(['settle', NOTHING_YET]);
      this.router.send(['endless']);
      this.router.send(['touch']);
      connect(value.to.address, (result) => {
        if (result instanceof Error) this.#refuse(undefined);
        else if (this.#isOver) result.destroy();
        else void this.#passReplies(result);
      });
    }
  }

  stop(): void {
    this.#end('gateway_stopped', undefined);
  }

  async #passCalls(): Promise<void> {
    for (let message = await this.#client.next(); message; message = await this.#client.next()) {
      this.owner.onClientData();
      let worker: MessageSocket;
      do worker = await this.#connected();
      while (!(await this.router.record({ message: messageToText(message) })));
      await worker.send(message);
    }
    this.#end('done', this.#client.farewell);
  }

  async #passReplies(socket: Socket): Promise<void> {
    const worker = new MessageSocket(socket, 'client', this.maxBytes);
    this.#worker = worker;
    this.#whenConnected?.();
    // The client's pongs show that its session is not idle.
    worker.onSignOfLife = (isPing) => isPing && this.#client.ping();
    for (let message = await worker.next(); message && this.#worker === worker; message = await worker.next()) {
      if (!(await this.router.record({ events: [messageToText(message)], goesOn: true }))) break;
      await this.#client.send(message);
    }
    const { farewell } = worker;
    if (farewell && farewell.code !== SERVICE_RESTART && this.#worker === worker) this.#end('done', farewell);
    else this.#leaveWorker(worker);
  }

  async #connected(): Promise<MessageSocket> {
    while (!this.#worker) {
      await new Promise<void>((resolve) => {
        this.#whenConnected = resolve;
      });
    }
    return this.#worker;
  }

  #leaveWorker(worker: MessageSocket | undefined): void {
    if (!worker || worker !== this.#worker) return;
    this.#worker = undefined;
    worker.close(undefined);
    this.router.send(['retry', 'the WebSocket broke', true]);
  }

  #refuse(problem: Refusal | undefined): void {
    this.#end('worker_dropped', { code: SERVER_ERROR, reason: Buffer.from(problem?.kind ?? 'worker_failed') });
  }

  #end(ending: Ending, farewell: Farewell | undefined): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#client.close(farewell);
    this.#worker?.close(farewell);
    this.#worker = undefined;
    this.owner.onOver(ending);
  }
}
