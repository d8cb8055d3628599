import http from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { tokensOf } from '../fields.js';
import { replyHead } from '../streams.js';
import type { ReplyReceiver } from './heads.js';

/** Has Node's parser read a reply that is not plain: with trailers, informational, ended by a close, or broken. */
export class NodeParsedReply {
  readonly #feed: Duplex;

  /** `onEnd` says whether the connection could carry another request. For `leadUp`, see `ChunkReader`. */
  constructor(
    method: string,
    headerBytes: number,
    receiver: ReplyReceiver,
    onEnd: (trailers: string[], reusable: boolean) => void,
    leadUp?: string,
  ) {
    // Node parses a reply only to a request of its own, so this makes a request that goes nowhere.
    const feed = new Duplex({ read() {}, write: (_bytes, _encoding, done) => done() });
    const request = http.request({ method, maxHeaderSize: headerBytes, createConnection: () => feed as Socket });
    const unasked = () => receiver.onReplyError(new Error('it switched protocols unasked'));
    let reply: http.IncomingMessage | undefined;
    let madeUpBytes = leadUp?.includes('-') ? 1 : 0;
    this.#feed = feed;
    request.maxHeadersCount = 0;
    request.on('error', (error) => reply?.complete || receiver.onReplyError(error)).on('upgrade', unasked);
    request.on('information', ({ statusCode, statusMessage, rawHeaders }) => {
      receiver.onInformation(`HTTP/1.1 ${statusCode} ${statusMessage}`, rawHeaders);
    });
    request.on('response', (incoming) => {
      const { statusCode, statusMessage = '', headers, httpVersion } = incoming;
      if (statusCode === 101) return unasked();
      if ((statusCode ?? 0) < 100 || /[^\t\x20-\x7e\x80-\xff]/.test(statusMessage))
        return receiver.onReplyError(new Error('its status line is invalid'));
      const reusable = httpVersion === '1.1' && !tokensOf(headers.connection).includes('close');
      reply = incoming;
      incoming.on('error', (error) => receiver.onReplyError(error));
      incoming.on('data', (piece: Buffer) => {
        if (piece.length > madeUpBytes) receiver.onReplyPiece(piece.subarray(madeUpBytes));
        madeUpBytes = 0;
      });
      incoming.on('end', () => onEnd(incoming.rawTrailers, reusable && request.socket?.readableLength === 0));
      if (leadUp === undefined)
        receiver.onReplyHead({ ...replyHead(incoming), firstLine: `HTTP/1.1 ${statusCode} ${statusMessage}` });
    });
    request.end();
    if (leadUp !== undefined) feed.push(`HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n${leadUp}`);
  }

  /** Null is the connection's clean end. */
  push(bytes: Buffer | null): void {
    this.#feed.push(bytes);
  }

  destroy(): void {
    this.#feed.destroy();
  }
}
