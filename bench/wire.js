// Just enough HTTP for the load and the stub workers, which must be cheaper than what they measure.
import { once } from 'node:events';
import net from 'node:net';

/** The body that starts at `start`, and where it ends. Undefined while it is incomplete. */
function bodyOf(head, bytes, start) {
  if (!/\ntransfer-encoding: chunked/i.test(head)) {
    const end = start + Number(/\ncontent-length: (\d+)/i.exec(head)?.[1] ?? 0);
    return end <= bytes.length ? [bytes.subarray(start, end), end] : undefined;
  }
  const chunks = [];
  for (let at = start, from = bytes.indexOf('\n', at) + 1; from > 0; from = bytes.indexOf('\n', at) + 1) {
    const size = Number.parseInt(bytes.toString('latin1', at, from), 16);
    at = from + size + 2;
    if (at > bytes.length) break;
    if (size === 0) return [Buffer.concat(chunks), at];
    chunks.push(bytes.subarray(from, from + size));
  }
  return undefined;
}

/** A data listener that calls back with each whole message. */
export function messages(onMessage) {
  let pending = Buffer.alloc(0);
  return (bytes) => {
    pending = pending.length > 0 ? Buffer.concat([pending, bytes]) : bytes;
    for (let end = pending.indexOf('\r\n\r\n'); end >= 0; end = pending.indexOf('\r\n\r\n')) {
      const head = pending.toString('latin1', 0, end);
      const [body, total] = bodyOf(head, pending, end + 4) ?? [];
      if (!body) return;
      pending = pending.subarray(total);
      onMessage(head, body);
    }
  };
}

export class Caller {
  static async connect(address) {
    const caller = new Caller();
    caller.socket = net.connect({ ...address, noDelay: true });
    caller.socket.on(
      'data',
      messages((head, body) => caller.resolve({ head, body })),
    );
    await once(caller.socket, 'connect');
    caller.socket.on('error', () => {}).on('close', () => caller.reject?.(new Error('the connection closed')));
    return caller;
  }

  /** `start` is the head without its last lines. Checks the reply: a 200 with the `expected` body, from the session's worker. */
  async send(start, body, session, expected = body) {
    const reply = await new Promise((resolve, reject) => {
      Object.assign(this, { resolve, reject });
      this.socket.cork();
      this.socket.write(`${start}${body ? `content-length: ${body.length}\r\n` : ''}\r\n`);
      if (body) this.socket.write(body);
      this.socket.uncork();
    });
    const worker = /\nx-worker: (\w+)/i.exec(reply.head)?.[1];
    session.worker ??= worker;
    const isRight = reply.head.startsWith('HTTP/1.1 200') && (expected === null || reply.body.equals(expected));
    if (!isRight || (session.routed && worker !== session.worker))
      throw new Error(`a wrong reply to ${start}: ${reply.head}\n${reply.body.subarray(0, 300)}`);
    session.cookie ??= /\nset-cookie: ([^;\r]*)/i.exec(reply.head)?.[1];
    return reply;
  }

  /** A call as NeMo Gym's client makes it. The stub workers echo its body. */
  post(path, body, session, expected = body) {
    const cookie = session.cookie ? `cookie: ${session.cookie}\r\n` : '';
    const fields = 'host: bench\r\naccept: */*\r\nuser-agent: bench\r\ncontent-type: application/json\r\n';
    return this.send(`POST ${path} HTTP/1.1\r\n${fields}${cookie}`, body, session, expected);
  }
}
