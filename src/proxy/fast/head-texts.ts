// Heads as they go out. In the usual case that is the text that came in, with a few lines added.
import type { Client } from '../exchange.js';
import { endToEnd, fieldLines, requestFields, VIA } from '../fields.js';
import { type FastReplyHead, PlainReply, type PlainRequest, type TextHead } from './heads.js';

const TO_REMOVE_FROM_REQUEST = /\n(?:keep-alive:|forwarded:|x[-_]forwarded[-_])/;

function hasAny(head: TextHead, added: string[]): boolean {
  for (let index = 0; index < added.length; index += 2) if (head.has(added[index] as string)) return true;
  return false;
}

export function requestText(request: PlainRequest, added: string[], client: Client, target = request.target): string {
  if (
    TO_REMOVE_FROM_REQUEST.test(request.lower) ||
    hasAny(request, added) ||
    request.closes ||
    target !== request.target
  ) {
    return `${request.method} ${target} HTTP/1.1\r\n${fieldLines(requestFields(request.fields, added, client))}\r\n`;
  }
  const from = client.address ? `x-forwarded-for: ${client.address}\r\n` : '';
  const how = `x-forwarded-proto: ${client.secure ? 'https' : 'http'}\r\nx-forwarded-host: ${request.host}\r\nvia: ${VIA}\r\n\r\n`;
  return request.withoutConnection() + fieldLines(added) + from + how;
}

/** Without the lines that speak of the client's connection, and without the empty last one. */
export function replyText(reply: FastReplyHead, added: string[], chunked: boolean): string {
  if (reply instanceof PlainReply && !reply.closes && !reply.has('keep-alive') && !hasAny(reply, added))
    return reply.withoutConnection() + fieldLines(added);
  const fields = endToEnd(reply.fields, added, (name) => name === 'trailer' && !chunked);
  return `${reply.firstLine}\r\n${fieldLines(fields)}${chunked ? 'transfer-encoding: chunked\r\n' : ''}`;
}
