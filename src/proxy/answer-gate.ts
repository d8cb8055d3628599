// Keeps a client's leaving from the worker of a WebSocket, for as long as that worker owes an answer.
//
// A server such as uvicorn completes the closing handshake by itself, even while the app is stuck in a call and still holds
// the session. So a closed socket would prove nothing. An answer, or a close that the app began, shows that the app is done.
import type { Socket } from 'node:net';
import { linger } from './closing.js';
import type { AnswerWatch } from './exchange.js';
import { closeFrame, FrameFollower } from './frame-splitter.js';
import { MessageSocket } from './message-socket.js';
import type { Gate } from './streams.js';

const [FINAL, CONTROL, OPCODE, CLOSE] = [0x80, 0x08, 0x0f, 0x08];
const NORMAL_CLOSE = 1000;
/** The answer that nobody will read is only waited for, so no more of it than this is held. */
const MAX_ANSWER_BYTES = 1024;

export class AnswerGate implements Gate {
  readonly #fromClient = new FrameFollower();
  readonly #fromWorker = new FrameFollower();
  /** Which side has left first, and `held` if that was the client and the worker does not know yet. */
  #left: 'client' | 'held' | 'worker' | undefined;

  constructor(
    private readonly client: Socket,
    private readonly worker: Socket,
    private readonly watch: AnswerWatch,
  ) {
    const onFrame = (firstByte: number) => {
      if ((firstByte & OPCODE) === CLOSE) this.#onWorkerLeft();
      else if (!(firstByte & CONTROL) && firstByte & OPCODE) watch.onAnswer();
    };
    worker.on('data', (bytes: Buffer) => this.#fromWorker.follow(bytes, onFrame)).once('end', this.#onWorkerLeft);
  }

  admit(bytes: Buffer): Buffer {
    if (this.#left) return this.#left === 'held' ? bytes.subarray(0, 0) : bytes;
    let closeAt: number | undefined;
    this.#fromClient.follow(bytes, (firstByte, at) => {
      if ((firstByte & OPCODE) === CLOSE) closeAt ??= at;
      else if (!(firstByte & CONTROL) && firstByte & FINAL) this.watch.onCall();
    });
    return closeAt !== undefined && this.#onClientLeft(true) ? bytes.subarray(0, closeAt) : bytes;
  }

  holdsEnd(): boolean {
    return this.#left ? this.#left === 'held' : this.#onClientLeft(this.#fromClient.isBetweenFrames);
  }

  readonly #onWorkerLeft = () => {
    if (!this.#left) this.watch.onWorkerLeft();
    this.#left ??= 'worker';
  };

  /** Says whether the worker is kept from knowing. */
  #onClientLeft(isCallWhole: boolean): boolean {
    const { client, worker, watch } = this;
    const holds = isCallWhole && watch.isWaiting && this.#fromWorker.isBetweenFrames;
    this.#left = holds ? 'held' : 'client';
    if (!holds) return false;
    if (client.writable) client.write(closeFrame(NORMAL_CLOSE));
    linger(client);
    watch.onAbandoned();
    // This end answers the worker's pings in the client's place.
    const end = new MessageSocket(worker.removeAllListeners('data'), 'client', MAX_ANSWER_BYTES);
    void end.next().then(() => end.close({ code: NORMAL_CLOSE, reason: Buffer.alloc(0) }));
    return true;
  }
}
