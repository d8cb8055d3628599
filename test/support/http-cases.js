// Seeded HTTP messages, from plain to broken, and what Node's own parser makes of them. Text is one character a byte.
import { HTTPParser, methods } from 'node:_http_common';

export const HEADER_BYTES = 2048;

const NAMES = [
  'Host',
  'Content-Length',
  'content-length',
  'Transfer-Encoding',
  'Connection',
  'Upgrade',
  'Expect',
  'TE',
  'Trailer',
  'Keep-Alive',
  'Proxy-Connection',
  'X-Forwarded-For',
  'x_forwarded_for',
  'Forwarded',
  'x-ng-session-owner',
  'Content-Disposition',
  'Content_Length',
  'Content-Length ',
  ' Cookie',
  '',
];
const VALUES = [
  '',
  '0',
  '3',
  '03',
  '+3',
  '3, 3',
  '3 ',
  '\t3',
  '-1',
  '0x3',
  '1e1',
  '9'.repeat(20),
  'chunked',
  'Chunked',
  'gzip, chunked',
  'identity',
  'close',
  'Close ',
  'keep-alive',
  'keep-alive, close',
  'cookie',
  'upgrade',
  'h2c',
  'a\r\n b',
  'caf\xe9\xa0',
  '\xb5\xdf\xff',
];
const SPLINTERS = [
  '\r',
  '\n',
  '\r\n',
  '\r\n\r\n',
  ' ',
  '\t',
  ':',
  '\0',
  '\x0b',
  '\x0c',
  '\x7f',
  '\x80',
  '\x85',
  '\xff',
  ',',
  '0',
  '9',
  '#',
  '%',
  '/',
  'A',
  '"',
];

/** Mostly plain chunks, and now and then an extension, a trailer, a long size or a wrong byte. */
function chunked(dice, body) {
  const { below, pick, chance } = dice;
  const sizeLine = (size) => {
    const digits = size.toString(16).padStart(chance(0.1) ? below(12) : 0, '0');
    return `${chance(0.2) ? digits.toUpperCase() : digits}${chance(0.05) ? pick([';a=b', ';a', ' ', '; a="b"']) : ''}\r\n`;
  };
  const chunks = split(dice, body).map((piece) => `${sizeLine(piece.length)}${piece}\r\n`);
  const text = `${chunks.join('')}${sizeLine(0)}${chance(0.05) ? 'X-Sum: 1\r\n' : ''}\r\n`;
  return chance(0.5) ? mutate(dice, text) : text;
}

function fieldsAndBody(dice, first, chunkedShare) {
  const { below, pick, chance } = dice;
  const body = pick(['', 'abc', '0\r\n\r\n', 'GET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n', 'x'.repeat(below(1500))]);
  const isChunked = chance(chunkedShare);
  const lines = [...first, `Cookie: a=${'b'.repeat(chance(0.03) ? HEADER_BYTES - below(200) : below(20))}`];
  if (isChunked) lines.push('Transfer-Encoding: chunked');
  else if (body || chance(0.7)) lines.push(`Content-Length: ${body.length}`);
  if (chance(0.3)) lines.push(`Connection: ${pick(['keep-alive', 'keep-alive', 'close'])}`);
  while (chance(0.25))
    lines.splice(below(lines.length + 1), 0, `${pick(NAMES)}:${pick([' ', ' ', '', '  ', '\t'])}${pick(VALUES)}`);
  return `${lines.join('\r\n')}\r\n\r\n${isChunked ? chunked(dice, body) : body}`;
}

export function mutate({ below, pick, chance }, whole, splinters = SPLINTERS) {
  let text = whole;
  while (chance(0.3)) {
    const at = below(Math.min(text.length, pick([40, 160, Infinity])) + 1);
    const added = pick(['', pick(splinters), pick(splinters), String.fromCharCode(below(256))]);
    text = text.slice(0, at) + added + text.slice(at + below(3));
  }
  return text;
}

const version = ({ pick, chance }) =>
  chance(0.95) ? 'HTTP/1.1' : pick(['HTTP/1.0', 'HTTP/2.0', 'http/1.1', 'HTTP/1.10']);

export function someRequest(dice) {
  const { pick, chance } = dice;
  const method = chance(0.95)
    ? pick(['GET', 'POST', 'POST', 'PUT', 'DELETE', 'HEAD', 'OPTIONS'])
    : pick(['get', 'TRACE', 'PRI']);
  const target = pick(['/', '/a//b?c=%20&d', '/seed_session', '/{x}|\\^`', '/#a', '//a', '/?', '*', 'http://a/b']);
  return mutate(
    dice,
    `${method} ${target} ${version(dice)}\r\n${fieldsAndBody(dice, chance(0.97) ? ['Host: a'] : [], 0.08)}`,
  );
}

export function someReply(dice) {
  const status = dice.pick([
    '200 OK',
    '200 OK',
    '200 OK',
    '200 ',
    '200',
    '404 Not Found',
    '204 No Content',
    '304 Same',
    '500 Oops',
    '600 Odd',
  ]);
  const early = dice.chance(0.03) ? 'HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n' : '';
  return mutate(dice, `${early}${version(dice)} ${status}\r\n${fieldsAndBody(dice, [], 0.4)}`);
}

/** In one piece, byte by byte, or cut anywhere. */
export function split({ below, pick }, text) {
  const cuts = pick([0, 1, 1, 1, 2, 6, 20]);
  const places = [
    0,
    text.length,
    ...Array.from({ length: cuts }, () => below(Math.min(text.length, pick([120, Infinity])))),
  ];
  places.sort((a, b) => a - b);
  return places
    .slice(1)
    .map((to, index) => text.slice(places[index], to))
    .filter(Boolean);
}

const parser = new HTTPParser();

/** Requests, or with `repliesTo` the replies to that method. `closed` says that the connection ends after the text. */
export function parseWithNode(text, { repliesTo, closed, headerBytes = HEADER_BYTES } = {}) {
  const messages = [];
  const bytes = Buffer.from(text, 'latin1');
  let early = { fields: [], target: '' };
  parser.initialize(repliesTo ? HTTPParser.RESPONSE : HTTPParser.REQUEST, {}, headerBytes, 0);
  parser[HTTPParser.kOnHeaders] = (fields, target) => {
    early = { fields: [...early.fields, ...fields], target: early.target + target };
  };
  parser[HTTPParser.kOnHeadersComplete] = (
    _major,
    _minor,
    fields,
    method,
    target,
    status,
    _message,
    upgrade,
    keepAlive,
  ) => {
    const start = repliesTo ? { status } : { method: methods[method], target: target || early.target };
    messages.push({ ...start, fields: fields ?? early.fields, body: '', whole: false, closes: !keepAlive, upgrade });
    early = { fields: [], target: '' };
    // As Node's client does.
    return Number(repliesTo === 'HEAD' || status === 304);
  };
  parser[HTTPParser.kOnBody] = (piece) => {
    messages.at(-1).body += piece.toString('latin1');
  };
  parser[HTTPParser.kOnMessageComplete] = () => {
    messages.at(-1).whole = true;
    early = { fields: [], target: '' };
  };
  const refused = parser.execute(bytes) instanceof Error || (closed && parser.finish() instanceof Error);
  return { messages, refused: Boolean(refused) };
}
