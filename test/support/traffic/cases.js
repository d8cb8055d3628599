// Makes up a case from its seed. A case is one session: plain data that says what its client sends, how the worker
// replies, and where the client waits for its round's kill or move.
import { random } from '../random.js';

const KIB = 1024;
export const BODY_LIMIT = 128 * KIB;
export const JOURNAL_LIMIT = 512 * KIB;

const METHODS = { GET: 30, POST: 35, PUT: 8, PATCH: 6, DELETE: 6, HEAD: 4, OPTIONS: 4, TRACE: 1, PROPFIND: 2 };
const ACCEPTS = ['*/*', 'application/json', 'text/event-stream', 'application/json, text/event-stream', 'text/html'];
const PATHS = ['a', 'a/b.c', 'caf%C3%A9', 'a%20b', 'events', 'x;y=1'];

/** The ranges of sizes. The gateway treats a body differently from 64 KiB on, and past each of the two limits. */
const SIZES = {
  small: [1, 300],
  medium: [2 * KIB, 20 * KIB],
  'near 64 KiB': [64 * KIB - 2, 64 * KIB + 2],
  'over 64 KiB': [65 * KIB, 90 * KIB],
  'past limits.body': [BODY_LIMIT + 1, BODY_LIMIT + 8 * KIB],
  'past max_bytes': [JOURNAL_LIMIT + 1, JOURNAL_LIMIT + 80 * KIB],
};
const SIZE_WEIGHTS = {
  small: 88,
  medium: 5,
  'near 64 KiB': 1.5,
  'over 64 KiB': 3,
  'past limits.body': 1,
  'past max_bytes': 1.5,
};

class Dice {
  constructor(seed) {
    Object.assign(this, random(seed));
  }

  between(low, high) {
    return low + this.below(high - low + 1);
  }

  weighted(weights) {
    const entries = Object.entries(weights);
    let left = (this.below(1e6) / 1e6) * entries.reduce((sum, [, weight]) => sum + weight, 0);
    for (const [name, weight] of entries) {
      left -= weight;
      if (left < 0) return name;
    }
    return entries[0][0];
  }

  content(size = this.weighted(SIZE_WEIGHTS)) {
    const filling = this.weighted({ text: 4, binary: 4, zeros: 1 });
    return { size, filling, bytes: this.between(...SIZES[size]), salt: this.between(0, 9999) };
  }
}

function makeBody(dice, method) {
  const share = { HEAD: 0, TRACE: 0, GET: 0.05, OPTIONS: 0.1, DELETE: 0.3 }[method] ?? 0.95;
  if (!dice.chance(share)) return undefined;
  const body = { ...dice.content(), isChunked: dice.chance(0.3), pieces: dice.chance(0.15) ? dice.between(2, 4) : 1 };
  if (dice.chance(0.06)) return { ...body, size: 'empty', bytes: 0, pieces: 1 };
  return dice.chance(0.08) ? { ...body, coding: 'gzip' } : body;
}

function makeReply(dice, method, wantedShape) {
  const mayStream = method !== 'HEAD' && method !== 'OPTIONS';
  const shape =
    wantedShape ?? dice.weighted({ whole: 55, empty: 5, ...(mayStream && { chunked: 8, events: 24, lines: 8 }) });
  if (shape === 'empty') return { shape, status: 204, ends: true };
  const isStream = shape === 'events' || shape === 'lines';
  const reply = {
    shape,
    ...dice.content(shape === 'whole' ? undefined : dice.weighted({ small: 96, medium: 3, 'over 64 KiB': 1 })),
    status: isStream ? 200 : Number(dice.weighted({ 200: 90, 201: 4, 404: 3, 500: 3 })),
    count: shape === 'whole' ? 1 : dice.between(1, 4),
    ends: true,
  };
  if (dice.chance(0.18))
    reply.coding = dice.pick({ whole: ['gzip', 'br', 'zstd'], events: ['gzip'] }[shape] ?? ['gzip', 'zstd']);
  if (shape !== 'whole' && dice.chance(0.5)) reply.gapMs = dice.between(1, 3);
  if (dice.chance(0.05)) reply.delayMs = dice.between(1, 20);
  if (dice.chance(0.002)) reply[shape === 'whole' ? 'delayMs' : 'pauseMs'] = 1100;
  if (dice.chance(0.1)) reply.echoesId = true;
  return reply;
}

function makeCall(dice, method = dice.weighted(METHODS), shape = undefined) {
  const call = {
    method,
    path: `${dice.pick(PATHS)}?n=${dice.between(0, 999_999)}`,
    idIn: dice.weighted({ header: 5, path: 2, query: 2, ...(method === 'POST' && { json: 2 }) }),
    accept: dice.pick(ACCEPTS),
    reply: makeReply(dice, method, shape),
  };
  // A rule reads a JSON body, so a large one would be refused with recovery off too.
  call.body = call.idIn === 'json' ? { ...dice.content('small'), filling: 'text', pieces: 1 } : makeBody(dice, method);
  return call;
}

/** Now and then has the client leave, or the worker break the connection or reply before it has read the request. */
function addMishap(dice, call) {
  const { method, reply, body } = call;
  // Recovery takes OPTIONS to change nothing, and so promises nothing about an interrupted one.
  if (method === 'OPTIONS') return call;
  const hasReplyBody = method !== 'HEAD' && reply.shape !== 'empty';
  if (dice.chance({ events: 0.3, lines: 0.1 }[reply.shape] ?? 0)) {
    call.leaves = 'within';
    call.leavesAfter = dice.between(1, reply.count);
    reply.ends = dice.chance(reply.shape === 'events' ? 0.3 : 0.8);
  } else if (hasReplyBody && reply.bytes > 64 * KIB && dice.chance(0.1)) call.leaves = 'within';
  else if (dice.chance(0.02)) {
    call.leaves = dice.pick(['once sent', 'once received', ...(body?.bytes > 1 ? ['in the upload'] : [])]);
    reply.delayMs = 50;
  } else if (dice.chance(0.025)) {
    const when = hasReplyBody ? dice.pick(['before', 'within']) : 'before';
    reply.breaks = { when, times: dice.chance(0.1) ? 'always' : 'once' };
  } else if (reply.shape === 'chunked' && body?.pieces > 1 && !reply.coding && dice.chance(0.7)) reply.isEarly = true;
  // Nothing says when a call whose client has left reaches the worker.
  if (call.leaves) reply.isUnordered = true;
  return call;
}

function unordered(call) {
  call.reply.isUnordered = true;
  return call;
}

/** A step's `calls` overlap. Its `beside` is an event stream that is opened before them, and closed after them. */
function makeStep(dice) {
  const kind = dice.weighted({ single: 86, overlapping: 8, twice: 3, beside: 3 });
  if (kind === 'single') return [{ calls: [addMishap(dice, makeCall(dice))] }];
  if (kind === 'overlapping')
    return [{ calls: Array.from({ length: dice.between(2, 3) }, () => unordered(makeCall(dice))) }];
  const call = makeCall(dice);
  if (kind === 'twice') return [{ calls: [call] }, { calls: [structuredClone(call)] }];
  const beside = unordered(makeCall(dice, dice.pick(['GET', 'GET', 'POST']), 'events'));
  Object.assign(beside, { leaves: 'within', leavesAfter: 1 });
  beside.reply.ends = false;
  return [{ beside, calls: [call] }];
}

function makeHttpCase(dice, waits) {
  const steps = Array.from({ length: dice.between(1, 3) }, () => makeStep(dice)).flat();
  const made = { type: dice.pick(['made-up ID', 'chosen ID']), steps };
  if (!waits) return made;
  // Later steps are likelier, since they leave more to rebuild.
  const step = steps[Math.max(dice.between(0, steps.length - 1), dice.between(0, steps.length - 1))];
  const [call] = step.calls;
  const point = dice.weighted({ between: 50, upload: 15, before: 18, within: 14, seed: 3 });
  if (point === 'seed') made.holdsSeed = true;
  else if (point === 'upload' && call.body?.bytes > 1 && !call.leaves) call.waitsInUpload = true;
  else if (point === 'before' && !call.leaves) call.reply.holds = point;
  else if (point === 'within' && !call.leaves && call.method !== 'HEAD' && call.reply.shape !== 'empty')
    call.reply.holds = point;
  else step.waitsAfter = true;
  return made;
}

/** A step's `messages` are sent without waiting for their answers. */
function makeSocketCase(dice, waits) {
  const makeMessage = () => {
    const { size, ...content } = dice.content();
    const answerBytes = dice.between(...SIZES[dice.weighted({ small: 96, medium: 3.5, 'past limits.body': 0.5 })]);
    return { size, ...content, answers: Number(dice.weighted({ 0: 1, 1: 7, 2: 1, 5: 1 })), answerBytes };
  };
  const steps = Array.from({ length: dice.between(1, 4) }, () => ({
    messages: Array.from({ length: dice.chance(0.3) ? dice.between(2, 8) : 1 }, makeMessage),
  }));
  const step = dice.pick(steps);
  if (waits && dice.chance(0.4)) dice.pick(step.messages).holds = true;
  else step.waitsAfter = waits;
  return { type: 'WebSocket', steps };
}

/** A case that `waits` is hit at a point of its own choice. The others are running freely when the kill or move comes. */
export function makeCase(seed) {
  const dice = new Dice(seed);
  const waits = dice.chance(0.75);
  return { seed, waits, ...(dice.chance(0.12) ? makeSocketCase : makeHttpCase)(dice, waits) };
}

export function callsOf({ steps }) {
  return steps.flatMap(({ beside, calls = [] }) => (beside ? [beside, ...calls] : calls));
}

export function describeCall({ method, idIn, accept, body, reply, leaves, waitsInUpload }) {
  const list = (...words) => words.filter(Boolean).join(' ');
  const upload = body && list(body.isChunked && 'chunked', body.pieces > 1 && 'trickled', body.coding, body.filling);
  return [
    `${method} with the ID in its ${idIn}`,
    `accepts ${accept}`,
    body && `${upload} body of ${body.bytes} bytes (${body.size})`,
    list('reply', reply.status, reply.coding, reply.shape, reply.count && `${reply.count} x ${reply.bytes} bytes`),
    !reply.ends && 'never ends',
    reply.isEarly && 'begins before the upload ends',
    (reply.delayMs > 1000 || reply.pauseMs) && 'takes over a second',
    reply.breaks && `worker breaks off ${reply.breaks.when} the reply ${reply.breaks.times}`,
    reply.holds && `WAITS ${reply.holds} the reply`,
    waitsInUpload && 'WAITS in the upload',
    leaves && `client leaves ${leaves}`,
  ]
    .filter(Boolean)
    .join('; ');
}
