// What fixtures/hasher.js and its clients agree on: the bytes of a reply, and how calls add up to a session's hash.
import { createHash } from 'node:crypto';

const POOL_BYTES = 1 << 20;
const noise = createHash('shake256', { outputLength: POOL_BYTES }).update('traffic').digest();
const POOLS = {
  binary: noise,
  text: Buffer.from(noise.toString('base64url').slice(0, POOL_BYTES)),
  zeros: Buffer.alloc(POOL_BYTES),
};

/** The same arguments give the same bytes in every process. */
export function bytesOf(filling, length, salt) {
  const start = (salt * 7919) % (POOL_BYTES - length);
  return POOLS[filling].subarray(start, start + length);
}

export function digestOf(method, target, body) {
  return createHash('sha1').update(`${method} ${target}\n`).update(body).digest('hex').slice(0, 12);
}

/** The order of the calls counts, except for those that are marked `isUnordered`. How often each came always counts. */
export function hashOf(calls) {
  const digests = (isUnordered) => calls.filter((call) => !!call.isUnordered === isUnordered).map((c) => c.digest);
  return digestOf('', `${digests(false)};${digests(true).sort()}`, '');
}

/** A reply's body before any compression, in the pieces in which the worker writes it. */
export function piecesOf({ shape, filling, bytes, count, salt }) {
  if (shape === 'empty') return [];
  return Array.from({ length: count }, (_, index) => {
    if (shape === 'whole' || shape === 'chunked') return bytesOf(filling, bytes, salt + index);
    const json = `{"index":${index},"text":"é${bytesOf('text', bytes, salt + index)}"}`;
    return Buffer.from(shape === 'events' ? `event: step\ndata: ${json}\n\n` : `${json}\n`);
  });
}

/** A WebSocket message starts with a line of JSON, which says how to answer it. */
export function messageOf({ filling, bytes, salt, ...orders }) {
  return Buffer.concat([Buffer.from(`${JSON.stringify({ ...orders, salt })}\n`), bytesOf(filling, bytes, salt)]);
}

export function answersTo({ answers, answerBytes, salt }, isBinary) {
  return Array.from({ length: answers }, (_, index) =>
    bytesOf(isBinary ? 'binary' : 'text', answerBytes, salt + index),
  );
}
