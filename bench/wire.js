// Just enough HTTP for the load and the stub workers, which must be cheaper than what they measure.
import { once } from 'node:events';
import net from 'node:net';

/** A data listener that calls back with each message that has a Content-Length, or no body. */
export function messages(onMessage) {
  let pending = Buffer.alloc(0);
  return (bytes) => {
    pending = pending.length > 0 ? Buffer.concat([pending, bytes]) : bytes;
    for (let end = pending.indexOf('\r\n\r\n'); end >= 0; end = pending.indexOf('\r\n\r\n')) {
      const head = pending.toString('latin1', 0, end);
      const total = end + 4 + Number(/\ncontent-length: (\d+)/i.exec(head)?.[1] ?? 0);
      if (pending.length < total) return;
      const body = pending.subarray(end + 4, total);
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

  /** Checks the reply: a 200 that echoes the body, from the session's worker. */
  async post(path, body, session) {
    const cookie = session.cookie ? `cookie: ${session.cookie}\r\n` : '';
    const reply = await new Promise((resolve, reject) => {
      Object.assign(this, { resolve, reject });
      this.socket.cork();
      this.socket.write(
        `POST ${path} HTTP/1.1\r\nhost: bench\r\naccept: */*\r\nuser-agent: bench\r\ncontent-type: application/json\r\n${cookie}content-length: ${body.length}\r\n\r\n`,
      );
      this.socket.write(body);
      this.socket.uncork();
    });
    const worker = /\nx-worker: (\w+)/i.exec(reply.head)?.[1];
    session.worker ??= worker;
    if (
      !reply.head.startsWith('HTTP/1.1 200') ||
      !reply.body.equals(body) ||
      (session.routed && worker !== session.worker)
    ) {
      throw new Error(`a wrong reply to ${path}: ${reply.head}\n${reply.body.subarray(0, 300)}`);
    }
    session.cookie ??= /\nset-cookie: ([^;]*)/i.exec(reply.head)[1];
  }
}
