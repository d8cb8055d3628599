// Which header fields cross the gateway (RFC 9110, section 7.6).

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

/** The end-to-end fields, then the stamp. `drop` takes a lowercase name. */
export function endToEnd(fields: string[], stamp: string[], drop?: (name: string) => boolean): string[] {
  const named = new Set(tokensOf(fieldValue(fields, 'connection')));
  // Without these the next hop would frame or address the message differently.
  named.delete('content-length');
  named.delete('host');
  for (let index = 0; index < stamp.length; index += 2) named.add(stamp[index] as string);
  const kept: string[] = [];
  for (let index = 0; index < fields.length; index += 2) {
    const name = (fields[index] as string).toLowerCase();
    if (!HOP_BY_HOP.has(name) && !named.has(name) && !drop?.(name)) {
      kept.push(fields[index] as string, fields[index + 1] as string);
    }
  }
  return kept.concat(stamp);
}

export interface Client {
  readonly address: string;
  readonly secure: boolean;
  readonly trusted: boolean;
}

function isForwardingField(name: string): boolean {
  // WSGI and CGI servers read an underscore as a hyphen.
  return name === 'forwarded' || /^x[-_]forwarded[-_]/.test(name);
}

/** Some servers admit callers by address, so only a trusted proxy may say where a request comes from. */
export function requestFields(fields: string[], stamp: string[], client: Client): string[] {
  const told = (name: string) => (client.trusted ? fieldValue(fields, name) : undefined);
  const kept = endToEnd(fields, stamp, (name) =>
    client.trusted ? name === 'x-forwarded-for' : isForwardingField(name),
  );
  const chain = [...(told('x-forwarded-for')?.split('\n') ?? []), client.address].filter(Boolean).join(', ');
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

export function headText(firstLine: string, fields: string[]): string {
  return `${firstLine}\r\n${fieldLines(fields)}\r\n`;
}
