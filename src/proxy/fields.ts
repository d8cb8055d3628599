// Which header fields cross the gateway (RFC 9110, section 7.6).
import { STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Client, Head, ReplyHead } from './exchange.js';
import { believedForwarded, believedForwardedFor } from './forwarded.js';

const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'transfer-encoding',
  'upgrade',
]);

export const VIA = '1.1 session-gateway';

export function fieldValue(fields: string[], name: string): string | undefined {
  let value: string | undefined;
  for (let index = 0; index < fields.length; index += 2) {
    const candidate = fields[index] as string;
    if (candidate.length !== name.length || candidate.toLowerCase() !== name) continue;
    value = value === undefined ? fields[index + 1] : `${value}\n${fields[index + 1]}`;
  }
  return value;
}

export function tokensOf(value: string | undefined): string[] {
  return value === undefined
    ? []
    : value
        .toLowerCase()
        .split(/[,\n]/)
        .map((token) => token.trim());
}

export function hasNoBody(method: string, status: number): boolean {
  return method === 'HEAD' || status === 204 || status === 304;
}

/** Whether only the end of its connection shows where a reply ends. */
export function endsWithConnection(method: string, { status, fields }: ReplyHead): boolean {
  if (hasNoBody(method, status) || fieldValue(fields, 'content-length') !== undefined) return false;
  return !tokensOf(fieldValue(fields, 'transfer-encoding')).includes('chunked');
}

/** The end-to-end fields, and then the added ones, which replace all of their name but cookies. Names are lowercase. */
export function endToEnd(fields: string[], added: string[], drop?: (name: string) => boolean): string[] {
  const named = new Set(tokensOf(fieldValue(fields, 'connection')));
  // Without these two fields the next hop would frame or address the message differently.
  named.delete('content-length');
  named.delete('host');
  for (let index = 0; index < added.length; index += 2)
    if (added[index] !== 'set-cookie') named.add(added[index] as string);
  const kept: string[] = [];
  for (let index = 0; index < fields.length; index += 2) {
    const name = (fields[index] as string).toLowerCase();
    if (!HOP_BY_HOP.has(name) && !named.has(name) && !drop?.(name)) {
      kept.push(fields[index] as string, fields[index + 1] as string);
    }
  }
  return kept.concat(added);
}

export function clientOf(socket: Socket, isTrustedProxy: (address: string) => boolean): Client {
  const address = socket.remoteAddress?.replace(/^::ffff:(?=\d+\.)/, '') ?? '';
  return { address, secure: 'encrypted' in socket, trusted: isTrustedProxy(address), isTrustedProxy };
}

/** Whether the request began as HTTPS: at the gateway, or at a trusted proxy in front of it. */
export function usesHttps(request: Pick<Head, 'header'>, { secure, trusted }: Client): boolean {
  if (secure || !trusted) return secure;
  return (
    /^(https|wss)/i.test(request.header('x-forwarded-proto') ?? '') ||
    /proto="?https/i.test(request.header('forwarded') ?? '')
  );
}

function isForwardingField(name: string): boolean {
  // WSGI and CGI servers read an underscore as a hyphen.
  return name === 'forwarded' || /^x[-_]forwarded[-_]/.test(name);
}

/** The two lists of addresses are written anew. A name with underscores came from a client, past its unwary proxy. */
function isReplacedFromProxy(name: string): boolean {
  return name === 'x-forwarded-for' || name === 'forwarded' || (name.includes('_') && isForwardingField(name));
}

/** Some servers admit callers by address, so only a trusted proxy may say where a request comes from. */
export function requestFields(fields: string[], added: string[], client: Client): string[] {
  const told = (name: string) => (client.trusted ? fieldValue(fields, name) : undefined);
  const kept = endToEnd(fields, added, client.trusted ? isReplacedFromProxy : isForwardingField);
  let chain = client.address;
  if (client.trusted) {
    const { isTrustedProxy } = client;
    const forwarded = believedForwarded(told('forwarded'), isTrustedProxy);
    if (forwarded.length > 0) kept.push('forwarded', forwarded.join(', '));
    chain = [...believedForwardedFor(told('x-forwarded-for'), isTrustedProxy), chain].filter(Boolean).join(', ');
  }
  const host = fieldValue(fields, 'host');
  if (chain) kept.push('x-forwarded-for', chain);
  if (!told('x-forwarded-proto')) kept.push('x-forwarded-proto', client.secure ? 'https' : 'http');
  if (host !== undefined && !told('x-forwarded-host')) kept.push('x-forwarded-host', host);
  kept.push('via', VIA);
  return kept;
}

export function fieldLines(fields: string[]): string {
  let text = '';
  for (let index = 0; index < fields.length; index += 2) text += `${fields[index]}: ${fields[index + 1]}\r\n`;
  return text;
}

/** The head of the gateway's own answer, without the lines about the connection and the empty last one. */
export function answerHead(status: number, fields: string[], bodyBytes: number): string {
  const length = status === 204 || status === 304 ? '' : `content-length: ${bodyBytes}\r\n`;
  const date = `date: ${new Date().toUTCString()}\r\n`;
  return `HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n${fieldLines(fields)}${length}${date}`;
}

export function headText(firstLine: string, fields: string[]): string {
  return `${firstLine}\r\n${fieldLines(fields)}\r\n`;
}
