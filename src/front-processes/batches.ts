// The bytes of a batch of messages between a front and the primary.
//
// An ordinary call is five messages, and spelling them as JSON took a quarter of the primary's time. So each of the five has
// a short form: a tag, the reservation's number, and at most an ID and a signature. A message takes its short form only if
// that says all of it, so a new field needs no change here. All other messages travel in one array.
//
// A batch is its length, the length of that array, the array, and then a tag for each message with any short values.
import v8 from 'node:v8';
import type { Admission, Intent } from '../sessions/intent.js';
import type { Destination } from '../sessions/worker.js';
import type { ToFront, ToPrimary } from './messages.js';

type Message = ToFront | ToPrimary;

/** `LONG` stands for the next message of the array, and `NEW_WORKER` for one whose worker gets the next index. */
const [LONG, NEW_WORKER, CALL, VISIT, ADMISSION, SUCCESS, SETTLED, DONE] = [0, 1, 2, 3, 4, 5, 6, 7];

/** JSON is the quicker of the two, but cannot carry bytes. */
export type LongForm = 'json' | 'v8';

const HEAD_BYTES = 8;
const NUMBER_BYTES = 6;
const SHORT_ID = /^[ -~]{1,255}$/;
const NO_BYTES = Buffer.alloc(0);
const NO_SIGNATURE = -1;
/** A tag, a number, a signature and an ID with its length. */
const LONGEST_SHORT_BYTES = 1 + NUMBER_BYTES + 4 + 256;
/** Past this many, both ends forget the workers that they have numbered. */
const MAX_WORKERS = 4096;
const PLAIN_SUCCESS = { succeeded: true, ids: [] };

/** How many of the fields say something. The messages read a field that is missing and one that is false alike. */
function countSet(fields: object): number {
  let count = 0;
  for (const name in fields) {
    const value = fields[name as keyof typeof fields];
    if (value !== undefined && value !== false) count++;
  }
  return count;
}

function tagOfIntent(intent: Intent): number {
  const { role, id = '', signature, placement } = intent;
  const isPlain = role === 'use' && SHORT_ID.test(id) && countSet(intent) === (signature === undefined ? 3 : 4);
  if (!isPlain || countSet(placement) > (placement.visitor ? 1 : 0)) return LONG;
  return placement.visitor ? VISIT : CALL;
}

export class BatchWriter {
  readonly #workers = new Map<string, { index: number; to: Destination }>();
  #workerCount = 0;
  #short = NO_BYTES;

  constructor(private readonly longForm: LongForm) {}

  write(batch: Message[]): Buffer {
    const mostBytes = batch.length * LONGEST_SHORT_BYTES;
    if (this.#short.length < mostBytes) this.#short = Buffer.allocUnsafeSlow(2 * mostBytes);
    const long: Message[] = [];
    let shortBytes = 0;
    for (const message of batch) {
      const tag = this.#tagOf(message);
      this.#short[shortBytes++] = tag;
      if (tag === LONG || tag === NEW_WORKER) long.push(message);
      else shortBytes = this.#writeValues(message, shortBytes);
    }
    const array = long.length === 0 ? NO_BYTES : this.#spell(long);
    const bytes = Buffer.allocUnsafe(HEAD_BYTES + array.length + shortBytes);
    bytes.writeUInt32LE(bytes.length, 0);
    bytes.writeUInt32LE(array.length, 4);
    bytes.set(array, HEAD_BYTES);
    this.#short.copy(bytes, HEAD_BYTES + array.length, 0, shortBytes);
    return bytes;
  }

  #spell(long: Message[]): Buffer {
    return this.longForm === 'v8' ? v8.serialize(long) : Buffer.from(JSON.stringify(long));
  }

  #tagOf(message: Message): number {
    switch (message[0]) {
      case 'admit':
        return tagOfIntent(message[2]);
      case 'admission':
        return 'to' in message[2] && countSet(message[2]) === 1 ? this.#tagOfWorker(message[2].to) : LONG;
      case 'settle':
        return message[2].succeeded && message[2].ids.length === 0 && countSet(message[2]) === 2 ? SUCCESS : LONG;
      case 'settled':
        return message[2] === null ? SETTLED : LONG;
      case 'finish':
        return message[2] === 'done' && !message[3] ? DONE : LONG;
      default:
        return LONG;
    }
  }

  #tagOfWorker(to: Destination): number {
    const known = this.#workers.get(to.id)?.to;
    if (known?.address === to.address && known.name === to.name) return ADMISSION;
    const index = this.#workerCount++ % MAX_WORKERS;
    if (index === 0) this.#workers.clear();
    this.#workers.set(to.id, { index, to });
    return NEW_WORKER;
  }

  /** Gives where the values end. */
  #writeValues(message: Message, start: number): number {
    const bytes = this.#short;
    const at = bytes.writeUIntLE(message[1] as number, start, NUMBER_BYTES);
    if (message[0] === 'admission' && 'to' in message[2])
      return bytes.writeUInt16LE(this.#workers.get(message[2].to.id)?.index ?? 0, at);
    if (message[0] !== 'admit') return at;
    const { id = '', signature = NO_SIGNATURE } = message[2];
    bytes.writeInt32LE(signature, at);
    bytes[at + 4] = id.length;
    return at + 5 + bytes.write(id, at + 5, 'latin1');
  }
}

export class BatchReader {
  readonly #admissions: Admission[] = [];
  #workerCount = 0;
  /** The start of a batch that has not arrived in full, and how many bytes must have come before it is looked at again. */
  #pieces: Buffer[] = [];
  #pieceBytes = 0;
  #wantedBytes = HEAD_BYTES;

  constructor(
    private readonly longForm: LongForm,
    private readonly onMessage: (message: Message) => void,
  ) {}

  /** Takes the stream of batches in pieces of any length. */
  push(piece: Buffer): void {
    this.#pieces.push(piece);
    this.#pieceBytes += piece.length;
    if (this.#pieceBytes < this.#wantedBytes) return;
    let rest = this.#pieces.length === 1 ? piece : Buffer.concat(this.#pieces);
    for (;;) {
      this.#wantedBytes = rest.length < HEAD_BYTES ? HEAD_BYTES : rest.readUInt32LE(0);
      if (rest.length < this.#wantedBytes) break;
      this.#read(rest, this.#wantedBytes);
      rest = rest.length === this.#wantedBytes ? NO_BYTES : rest.subarray(this.#wantedBytes);
    }
    this.#pieces = rest.length > 0 ? [rest] : [];
    this.#pieceBytes = rest.length;
  }

  #read(bytes: Buffer, end: number): void {
    let at = HEAD_BYTES + bytes.readUInt32LE(4);
    const long = (at > HEAD_BYTES ? this.#parse(bytes.subarray(HEAD_BYTES, at)) : []).values();
    while (at < end) {
      const tag = bytes[at++];
      if (tag === LONG || tag === NEW_WORKER) {
        const message = long.next().value as Message;
        if (tag === NEW_WORKER) this.#admissions[this.#workerCount++ % MAX_WORKERS] = message[2] as Admission;
        this.onMessage(message);
        continue;
      }
      const number = bytes.readUIntLE(at, NUMBER_BYTES);
      at += NUMBER_BYTES;
      if (tag === SUCCESS) this.onMessage(['settle', number, PLAIN_SUCCESS]);
      else if (tag === SETTLED) this.onMessage(['settled', number, null]);
      else if (tag === DONE) this.onMessage(['finish', number, 'done', false]);
      else if (tag === ADMISSION) {
        this.onMessage(['admission', number, this.#admissions[bytes.readUInt16LE(at)] as Admission]);
        at += 2;
      } else {
        const written = bytes.readInt32LE(at);
        const signature = written === NO_SIGNATURE ? undefined : written;
        const idAt = at + 5;
        at = idAt + bytes.readUInt8(at + 4);
        const [id, placement] = [bytes.toString('latin1', idAt, at), tag === VISIT ? { visitor: true as const } : {}];
        this.onMessage(['admit', number, { role: 'use', id, signature, placement }]);
      }
    }
  }

  #parse(array: Buffer): Message[] {
    return this.longForm === 'v8' ? v8.deserialize(array) : JSON.parse(array.toString());
  }
}
