// Heads as they go out. In the usual case that is the text that came in, with a few lines added.
import type { ReplyHead } from '../exchange.js';
import { type Client, endToEnd, fieldLines, requestFields, VIA } from '../fields.js';
import { PlainReply, type PlainRequest, type TextHead } from './heads.js';

const TO_REMOVE_FROM_REQUEST = /\n(?:keep-alive:|forwarded:|x[-_]forwarded[-_])/;

function hasAny(head: TextHead, stamp: string[]): boolean {
  for (let index = 0; index < stamp.length; index += 2) if (head.has(stamp[index] as string)) return true;
  return false;
}

export function requestText(request: PlainRequest, stamp: string[], client: Client): string {
  if (TO_REMOVE_FROM_REQUEST.test(request.lower) || hasAny(request, stamp) || request.closes) {
    return `${request.firstLine}\r\n${fieldLines(requestFields(request.fields, stamp, client))}\r\n`;
  }
  const from = client.address ? `x-forwarded-for: ${client.address}\r\n` : '';
  const how = `x-forwarded-proto: ${client.secure ? 'https' : 'http'}\r\nx-forwarded-host: ${request.host}\r\nvia: ${VIA}\r\n\r\n`;
  return request.withoutConnection() + fieldLines(stamp) + from + how;
}

/** Without the lines that speak of the client's connection, and without the empty last one. */
export function replyText(reply: ReplyHead, statusLine: string | undefined, stamp: string[], chunked: boolean): string {
  const isPlain = reply instanceof PlainReply;
  if (isPlain && !reply.closes && !reply.has('keep-alive') && !hasAny(reply, stamp))
    return reply.withoutConnection() + fieldLines(stamp);
  const fields = endToEnd(reply.fields, stamp, (name) => name === 'trailer' && !chunked);
  return `${isPlain ? reply.firstLine : statusLine}\r\n${fieldLines(fields)}${chunked ? 'transfer-encoding: chunked\r\n' : ''}`;
}
