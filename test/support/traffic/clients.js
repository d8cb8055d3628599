// Plays a case against the gateway, and writes down what its client saw. It judges nothing: oracle.js does.
import { EventEmitter, once } from 'node:events';
import http from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import zlib from 'node:zlib';
import { WebSocket } from 'ws';
import { waitFor } from '../site.js';
import { describeCall } from './cases.js';
import { answersTo, bytesOf, digestOf, messageOf, piecesOf } from './protocol.js';

/** Unpacks as much of a body as has arrived. */
function unpack(pieces, coding) {
  const bytes = Buffer.concat(pieces);
  if (bytes.length === 0) return bytes;
  if (coding === 'gzip') return zlib.gunzipSync(bytes, { finishFlush: zlib.constants.Z_SYNC_FLUSH });
  if (coding !== 'br') return bytes;
  return zlib.brotliDecompressSync(bytes, { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH });
}

function bodyOf({ body, idIn }, id) {
  if (!body) return Buffer.alloc(0);
  const bytes = bytesOf(body.filling, body.bytes, body.salt);
  if (idIn === 'json') return Buffer.from(JSON.stringify({ session: id, text: bytes.toString() }));
  return body.coding ? zlib.gzipSync(bytes, { level: 1 }) : bytes;
}

function targetOf({ idIn, path }, id) {
  const targets = { path: `/in/${id}/${path}`, query: `/do/${path}&session=${id}`, json: `/json/${path}` };
  return targets[idIn] ?? `/do/${path}`;
}

class Client {
  /**
   * What came of each call or message, in the order of sending. Its `outcome` is `whole`, `left`, `cut` (the connection
   * broke), `refused` (by the gateway), `garbled` (it is not the worker's reply) or, while it runs, `unanswered`.
   */
  seen = [];
  /** The worker's last reply, with the session's hash. */
  summary;
  /** The words in which the gateway has reported the session lost. */
  loss;
  id;
  /** The workers that have replied. */
  owners = new Set();

  /** `arrive` tells the round that this case has got to where it wants to be hit. */
  constructor(made, round, arrive) {
    Object.assign(this, { made, round, arrive });
  }

  waitToBeHit() {
    this.arrive();
    return this.round.opened;
  }

  /** What a worker needs to hold a call back until the round's gate opens. */
  gateFor(name) {
    this.round.news(`held ${name}`).then(this.arrive);
    return this.round.number;
  }
}

export class HttpClient extends Client {
  #agent = new http.Agent({ keepAlive: true });

  async run() {
    await this.#open();
    if (this.id === undefined) return;
    for (const { beside, calls, waitsAfter } of this.made.steps) {
      let stream;
      const finished = deferred();
      if (beside) {
        await new Promise((resolve) => {
          stream = this.#call(beside, () => resolve() ?? finished.promise).then(resolve);
        });
      }
      await Promise.all(calls.map((call) => this.#call(call)));
      if (waitsAfter) await this.waitToBeHit();
      finished.resolve();
      await stream;
      if (this.loss) return;
    }
    await waitFor(() => this.#close());
  }

  dispose() {
    this.#agent.destroy();
  }

  async #open() {
    const { seed, type, holdsSeed } = this.made;
    const chosen = type === 'chosen ID' && { 'x-session': `case-${seed}` };
    const [target, body, name] = [chosen ? '/open-as' : '/open', Buffer.from(`seed ${seed}`), `${seed}.0`];
    const plan = holdsSeed ? { name, holds: 'before', gate: this.gateFor(name) } : {};
    const seen = this.#note({ text: `POST ${target}${holdsSeed ? '; WAITS before the reply' : ''}` });
    seen.digest = digestOf('POST', target, body);
    const reply = await this.#plain(seen, target, { ...chosen, 'x-plan': JSON.stringify(plan) }, body);
    this.id = reply?.session;
  }

  /** Says whether the session's fate is known. */
  async #close() {
    const seen = this.#note({ text: 'POST /close' });
    this.summary = await this.#plain(seen, '/close', { 'x-session': this.id }, '');
    return this.summary || this.loss || seen.outcome === 'garbled' || this.seen.length > 50;
  }

  async #plain(seen, path, headers, body) {
    const { request, ended } = this.#send(seen, { method: 'POST', path, headers });
    request.end(body);
    const pieces = await ended;
    if (seen.outcome !== 'whole') return undefined;
    if (seen.status === 200) return JSON.parse(Buffer.concat(pieces));
    Object.assign(seen, { outcome: 'garbled', detail: String(Buffer.concat(pieces)) });
  }

  #note(fields) {
    const seen = { outcome: 'unanswered', sentBytes: 0, replyBytes: 0, ...fields };
    this.seen.push(seen);
    return seen;
  }

  /** `ended` resolves with the pieces of the reply's body once the call has an outcome. */
  #send(seen, options, onPiece) {
    const request = http.request({ host: '127.0.0.1', port: this.round.port, agent: this.#agent, ...options });
    const pieces = [];
    let end;
    const ended = new Promise((resolve) => {
      end = (outcome, detail) => {
        if (seen.outcome === 'unanswered')
          Object.assign(seen, { outcome, detail, isBeforeBlow: this.round.fates.size === 0 });
        if (seen.outcome !== 'whole') request.destroy();
        resolve(pieces);
      };
    });
    request.on('error', ({ code }) => end('cut', code));
    request.on('response', (reply) => {
      const { 'x-ng-gateway-error': refusal, 'x-ng-session-owner': owner, 'x-session': echoedId } = reply.headers;
      Object.assign(seen, { status: reply.statusCode, refusal, owner, echoedId });
      // The gateway may have unpacked the body, so only the reply's own head tells its coding.
      seen.coding = reply.headers['content-encoding'];
      seen.rebuilds = Number(reply.headers['x-ng-gateway-recovered'] ?? 0);
      if (owner && !refusal) this.owners.add(owner);
      reply.on('error', ({ code }) => end(refusal ? 'refused' : 'cut', code));
      reply.on('data', (piece) => {
        pieces.push(piece);
        if (!refusal) onPiece?.(pieces);
      });
      reply.on('end', () => {
        const message = /"message":"([^"]*)|Details<\/summary><p>([^<]*)/.exec(refusal && Buffer.concat(pieces));
        const detail = refusal && `${refusal}: ${message?.[1] ?? message?.[2]}`;
        // The close of a lost session gets owner_gone.
        seen.saysLost = refusal === 'session_lost' || refusal === 'owner_gone';
        if (seen.saysLost) this.loss ??= detail;
        end(refusal ? 'refused' : 'whole', detail);
      });
    });
    return { request, ended, leave: () => end('left') };
  }

  /** A client that leaves within the reply first waits for `beforeLeaving`. */
  async #call(call, beforeLeaving) {
    const { method, reply, leaves } = call;
    const { round, id } = this;
    const name = `${this.made.seed}.${this.seen.length}`;
    const body = bodyOf(call, id);
    const wanted = method === 'HEAD' ? [] : [...(reply.isEarly ? [Buffer.from('early')] : []), ...piecesOf(reply)];
    const expected = Buffer.concat(wanted);
    const seen = this.#note({
      call,
      text: describeCall(call),
      digest: digestOf(method, targetOf(call, '{id}'), call.idIn === 'json' ? bodyOf(call, '{id}') : body),
      isUnordered: reply.isUnordered,
      sentBytes: Math.max(body.length, call.body?.bytes ?? 0),
      replyBytes: expected.length,
    });
    const plan = { ...reply, name, tells: !!leaves, gate: reply.holds && this.gateFor(name) };
    const headers = { accept: call.accept, 'accept-encoding': 'gzip, br, zstd', 'x-plan': JSON.stringify(plan) };
    if (call.idIn === 'header') headers['x-session'] = id;
    if (call.body) {
      headers['content-type'] = call.idIn === 'json' ? 'application/json' : 'application/octet-stream';
      if (call.body.coding) headers['content-encoding'] = call.body.coding;
      if (call.body.isChunked) headers['transfer-encoding'] = 'chunked';
      else headers['content-length'] = body.length;
    }

    let bytesBeforeLeaving = call.leavesAfter ? Buffer.concat(wanted.slice(0, call.leavesAfter)).length : 1;
    const leaveIfDue = (pieces) => {
      if (unpack(pieces, seen.coding).length < bytesBeforeLeaving) return;
      bytesBeforeLeaving = Infinity;
      if (beforeLeaving) beforeLeaving().then(leave);
      else leave();
    };
    const options = { method, path: targetOf(call, id), headers };
    const { request, ended, leave } = this.#send(seen, options, leaves === 'within' ? leaveIfDue : undefined);
    if (leaves === 'once sent') request.on('finish', leave);
    if (leaves === 'once received') round.news(`got ${name}`).then(leave);
    await this.#upload(call, request, body, leave, ended);
    const pieces = await ended;

    if (seen.status !== undefined && !seen.refusal) {
      const got = unpack(pieces, seen.coding);
      const isSame = got.equals(seen.outcome === 'whole' ? expected : expected.subarray(0, got.length));
      if (!isSame || seen.status !== reply.status || (seen.echoedId ?? id) !== id)
        Object.assign(seen, { outcome: 'garbled', detail: `${got.length} bytes, ID ${seen.echoedId}` });
    }
    if (seen.outcome !== 'left' || leaves !== 'within') return;
    // If the worker goes before the gateway has noticed that the client left, the gateway rightly sees a cut reply.
    await Promise.race([round.news(`over ${name} ${seen.owner}`), round.news(`gone ${seen.owner}`)]);
    seen.racedWith = round.fates.get(seen.owner);
  }

  async #upload(call, request, body, leave, ended) {
    const leavesInUpload = call.leaves === 'in the upload';
    const count = Math.max(call.body?.pieces ?? 1, call.waitsInUpload || leavesInUpload ? 2 : 1);
    const size = Math.max(1, Math.floor(body.length / count));
    for (let index = 0; index < count - 1; index++) {
      const piece = body.subarray(index * size, (index + 1) * size);
      await Promise.race([new Promise((resolve) => request.write(piece, resolve)), ended]);
      if (leavesInUpload) return leave();
      await (call.waitsInUpload && index === 0 ? this.waitToBeHit() : sleep(2));
    }
    request.end(body.subarray((count - 1) * size));
  }
}

export class SocketClient extends Client {
  #socket;
  #arrived = [];
  #changes = new EventEmitter();
  #isOpen = false;

  async run() {
    const target = `/socket?case=${this.made.seed}`;
    const opening = { text: `WebSocket ${target}`, digest: digestOf('GET', target, ''), sentBytes: 0, replyBytes: 0 };
    this.seen.push(opening);
    await this.#connect(target);
    opening.outcome = this.#isOpen ? 'whole' : 'cut';
    for (const { messages, waitsAfter } of this.made.steps) {
      if (!this.#isOpen) break;
      for (const { seen, answers, isBinary } of messages.map((message) => this.#send(message))) {
        for (const answer of answers) {
          const got = await this.#next();
          if (!got) return;
          if (got.isBinary === isBinary && got.data.equals(answer)) continue;
          return void Object.assign(seen, { outcome: 'garbled', detail: `an answer of ${got.data.length} bytes` });
        }
        seen.outcome = 'whole';
      }
      if (waitsAfter) await this.waitToBeHit();
    }
    if (!this.#isOpen) return;
    this.#socket.send('{"isLast":true}\n');
    const last = await this.#next();
    this.summary = last && JSON.parse(last.data);
    this.#socket.close(1000);
    while (await this.#next()) this.seen.push({ ...opening, text: 'an answer to no message', outcome: 'garbled' });
  }

  dispose() {
    this.#socket?.terminate();
  }

  #connect(target) {
    const changed = () => this.#changes.emit('change');
    let problem = '';
    this.#socket = new WebSocket(`ws://127.0.0.1:${this.round.port}${target}`)
      .on('upgrade', ({ headers }) => this.owners.add(headers['x-ng-session-owner']))
      .on('open', () => {
        this.#isOpen = true;
        changed();
      })
      .on('message', (data, isBinary) => this.#arrived.push({ data, isBinary }) && changed())
      .on('error', ({ message }) => {
        problem = message;
      })
      .on('close', (code, reason) => {
        this.#isOpen = false;
        if (!this.summary) this.loss = `the WebSocket closed with ${code} ${reason}${problem}`.trim();
        changed();
      });
    return once(this.#changes, 'change');
  }

  /** Undefined once the socket has closed. */
  async #next() {
    while (this.#arrived.length === 0 && this.#isOpen) await once(this.#changes, 'change');
    return this.#arrived.shift();
  }

  #send({ size, ...message }) {
    const name = `${this.made.seed}.${this.seen.length}`;
    const isBinary = message.filling !== 'text';
    const bytes = messageOf({ ...message, name, gate: message.holds && this.gateFor(name) });
    const answers = answersTo(message, isBinary);
    const sizes = `${bytes.length} bytes (${size}); answers ${answers.length} x ${message.answerBytes} bytes`;
    const seen = {
      text: `${message.filling} message of ${sizes}${message.holds ? '; WAITS before the answers' : ''}`,
      digest: digestOf(isBinary ? 'binary' : 'text', '', bytes),
      outcome: 'unanswered',
      sentBytes: bytes.length,
      replyBytes: answers.length * message.answerBytes,
      longestMessage: Math.max(bytes.length, answers[0]?.length ?? 0),
    };
    this.seen.push(seen);
    this.#socket.send(bytes, { binary: isBinary });
    return { seen, answers, isBinary };
  }
}

/** A promise that is resolved from outside. */
export function deferred() {
  let resolve;
  const promise = new Promise((given) => {
    resolve = given;
  });
  return { promise, resolve };
}
