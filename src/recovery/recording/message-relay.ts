// Passes the messages of a WebSocket whose messages are its session's calls. Each is recorded before it goes on.
//
// The client's socket stays open when the worker's breaks. The router then rebuilds the session, and gives the address of
// the connection on which it did. That replay sends every message that was recorded, so nothing is sent again from here:
// a message that was recorded and not yet sent is dropped, and a reply that was not yet recorded will come again.
//
// A message that is too long to record costs the session its journal. From then on the bytes pass unread, both ways.
import type { Socket } from 'node:net';
import type { Relay, RelayOwner } from '../../front/recorder.js';
import type { RouterChannel } from '../../front/router-channel.js';
import { connect } from '../../proxy/connections.js';
import { type AnswerWatch, SERVER_ERROR, SERVICE_RESTART } from '../../proxy/exchange.js';
import { type Farewell, joinUnread, MessageSocket } from '../../proxy/message-socket.js';
import type { Answer } from '../../routing/router.js';
import { type Ending, NOTHING_YET } from '../../sessions/intent.js';
import type { Refusal } from '../../sessions/refusals.js';
import type { Address } from '../../sessions/worker.js';
import { takeRebuiltSocket } from '../replay/rebuilt-sockets.js';

export class MessageRelay implements Relay {
  readonly #client: MessageSocket;
  /** Undefined while the session is being rebuilt. */
  #worker: MessageSocket | undefined;
  #whenConnected: (() => void) | undefined;
  /** Set while the connection to a rebuilt session is being opened. */
  #stopConnecting: (() => void) | undefined;
  /** How many of the two directions have stopped reading messages, after one that was too long. */
  #unreadDirections = 0;
  /** The client has left, and the worker's side stays open until it answers or closes (see proxy/answer-gate.ts). */
  #isAbandoned = false;
  #isOver = false;

  constructor(
    sockets: { client: Socket; worker: Socket },
    private readonly router: RouterChannel,
    private readonly maxBytes: number,
    private readonly owner: RelayOwner,
    private readonly answers: AnswerWatch | undefined,
  ) {
    const client = new MessageSocket(sockets.client, 'server', maxBytes);
    this.#client = client;
    client.onPing = (data) => {
      owner.onClientData();
      client.pong(data);
    };
    // Only the client's own pongs answer the worker's pings, so that the worker notices a client that hangs.
    client.onPong = (data) => {
      owner.onClientData();
      this.#worker?.pong(data);
    };
    sockets.client.once('close', () => this.#onClientLeft());
    void this.#passReplies(new MessageSocket(sockets.worker, 'client', maxBytes));
    void this.#passCalls();
  }

  receive(answer: Answer): void {
    const [name, value] = answer;
    if ((name === 'cut' || name === 'settled') && value?.sendAgain) this.#leaveWorker();
    else if (name === 'cut' || name === 'revoked' || (name === 'settled' && value)) this.#refuse(value as Refusal);
    else if (name !== 'admission') return;
    else if (!('to' in value)) this.#refuse('refusal' in value ? value.refusal : undefined);
    else {
      this.router.send(['settle', NOTHING_YET]);
      this.router.send(['endless']);
      this.router.send(['touch']);
      this.#connect(value.to.address);
    }
  }

  stop(): void {
    this.#end('gateway_stopped', { code: SERVICE_RESTART, reason: Buffer.alloc(0) });
  }

  #connect(address: Address): void {
    const rebuiltHere = takeRebuiltSocket(address);
    if (rebuiltHere) return void this.#passReplies(rebuiltHere);
    this.#stopConnecting = connect(address, (result) => {
      if (result instanceof Error) this.#leaveWorker();
      else void this.#passReplies(new MessageSocket(result, 'client', this.maxBytes));
    });
  }

  async #passCalls(): Promise<void> {
    const client = this.#client;
    for (let message = await client.next(); message; message = await client.next()) {
      this.owner.onClientData();
      let worker: MessageSocket;
      do worker = await this.#connected();
      while (!(await this.router.record({ message })));
      this.answers?.onCall();
      await worker.send(message);
    }
    if (!client.isUnread) return this.#onClientLeft();
    do await this.#connected();
    while (!(await this.router.record('too_large')));
    this.#stopReading();
  }

  async #passReplies(worker: MessageSocket): Promise<void> {
    let counts = true;
    this.#worker = worker;
    this.#stopConnecting = undefined;
    this.#whenConnected?.();
    worker.onPing = (data) => (this.#isAbandoned ? worker.pong(data) : this.#client.ping(data));
    for (let message = await worker.next(); message && this.#worker === worker; message = await worker.next()) {
      this.answers?.onAnswer();
      if (this.#isAbandoned) break;
      counts = await this.router.record({ events: [message], goesOn: true });
      if (!counts) break;
      await this.#client.send(message);
    }
    const { farewell } = worker;
    if (this.#isAbandoned) return this.#end('done', farewell ?? this.#client.farewell);
    if (farewell && !this.#isOver) this.answers?.onWorkerLeft();
    const isUnread = counts && worker.isUnread && this.#worker === worker && (await this.router.record('too_large'));
    if (this.#worker !== worker) return;
    if (isUnread) this.#stopReading();
    else if (farewell && farewell.code !== SERVICE_RESTART) this.#end('done', farewell);
    else this.#leaveWorker();
  }

  #onClientLeft(): void {
    const client = this.#client;
    if (this.#isAbandoned || this.#isOver) return;
    this.#isAbandoned = this.answers?.isWaiting === true && this.#worker?.isUnread === false;
    if (!this.#isAbandoned) return void this.#end('done', client.farewell);
    client.close(client.farewell);
    this.answers?.onAbandoned();
  }

  /** The other direction still passes the messages that it has read, and then comes here too. */
  #stopReading(): void {
    const worker = this.#worker;
    if (!worker) return;
    this.#client.stopReading();
    worker.stopReading();
    if (++this.#unreadDirections < 2) return;
    const onOver = () => {
      this.#isOver = true;
      this.owner.onOver('done');
    };
    void joinUnread(this.#client, worker, () => this.owner.onClientData(), onOver);
  }

  async #connected(): Promise<MessageSocket> {
    while (!this.#worker) {
      await new Promise<void>((resolve) => {
        this.#whenConnected = resolve;
      });
    }
    return this.#worker;
  }

  #leaveWorker(): void {
    if (this.#isAbandoned) return void this.#end('done', undefined);
    if (!this.#worker && !this.#stopConnecting) return;
    this.#worker?.close(undefined);
    this.#stopConnecting?.();
    this.#worker = this.#stopConnecting = undefined;
    this.router.send(['retry', 'the WebSocket broke', true]);
  }

  #refuse(problem: Refusal | undefined): void {
    this.#end('worker_dropped', { code: SERVER_ERROR, reason: Buffer.from(problem?.kind ?? 'worker_failed') });
  }

  #end(ending: Ending, farewell: Farewell | undefined): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#stopConnecting?.();
    // Between unread bytes there is no known place for a close frame.
    const frame = this.#unreadDirections < 2 ? farewell : undefined;
    this.#client.close(frame);
    this.#worker?.close(frame);
    this.#worker = undefined;
    this.owner.onOver(ending);
  }
}
