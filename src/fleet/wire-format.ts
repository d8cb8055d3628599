// How a router's messages are spelled between hosts. Hosts of different releases must link, so the spelling never
// changes, whatever the types in sessions/intent.ts become. A field is only ever added here.
//
// A host of an earlier release reads only what a journal of the first version can hold, and would take anything else for less
// than it is. So whatever the first form cannot say exactly travels in today's form too. In the first
// form it is then what such a host would have recorded itself, or else `never`.
import { isUtf8 } from 'node:buffer';
import type { AnswerMessage, StepMessage } from '../routing/remote-router.js';
import type { Forwarding, Intent, Outcome, Placement } from '../sessions/intent.js';
import type { Recorded, RecordedPart, RecordedReply, RecordedRequest, RecoveryOrders } from '../sessions/recorded.js';
import { mapReplyBodies, type Spelled } from '../sessions/spelled-bodies.js';

type Regrouped = 'second' | 'group' | 'placement' | 'signature' | 'close' | 'closeValues' | 'recording';

type FirstForm<What> = Spelled<What, string> | 'skip' | 'never';
type WirePart = Spelled<RecordedPart, string>;

interface WireIntent extends Omit<Intent, Regrouped>, Omit<Placement, 'browserCookie'> {
  otherId?: string;
  ambiguousPath?: true;
  group?: true;
  member?: number;
  beside?: string;
  call?: number;
  caller?: string;
  takesParts?: true;
  carried?: string;
  journal?: FirstForm<RecordedRequest>;
  /** In place of `journal`, with its bodies in base64. So are `recorded` in an outcome, and the fourth item of a `record`. */
  recorded?: Spelled<Recorded<RecordedRequest>, string>;
}

type WireOutcome = Omit<Outcome, 'closeValues' | 'reply'> & {
  carried?: string;
  reply?: FirstForm<RecordedReply>;
  recorded?: WirePart;
};
type WireForwarding = Omit<Forwarding, 'recovery'> & Partial<RecoveryOrders>;
type Except<Message, Name> = Exclude<Message, [Name, ...unknown[]]>;

export type WireStep =
  | Except<StepMessage, 'admit' | 'settle' | 'record'>
  | ['admit', number, WireIntent]
  | ['settle', number, WireOutcome]
  | ['record', number, FirstForm<RecordedReply>, WirePart?];
export type WireAnswer = AnswerMessage | ['admission', number, WireForwarding];

export function stepToWire(message: StepMessage): WireStep {
  if (message[0] === 'admit') return ['admit', message[1], intentToWire(message[2])];
  if (message[0] === 'record') return ['record', message[1], ...partToWire(message[2])];
  if (message[0] !== 'settle') return message;
  const { closeValues, reply, ...outcome } = message[2];
  const [first, recorded] = reply ? partToWire(reply) : [];
  return ['settle', message[1], { ...outcome, carried: closeValues, reply: first, recorded }];
}

export function stepFromWire(message: WireStep): StepMessage {
  if (message[0] === 'admit') return ['admit', message[1], intentFromWire(message[2])];
  if (message[0] === 'record') return ['record', message[1], partFromWire(message[2], message[3])];
  if (message[0] !== 'settle') return message;
  const { carried, reply: first, recorded, ...outcome } = message[2];
  const reply = first && (partFromWire(first, recorded) as Outcome['reply']);
  return ['settle', message[1], { ...outcome, closeValues: carried, reply }];
}

export function answerToWire(message: AnswerMessage): WireAnswer {
  if (message[0] !== 'admission' || !('to' in message[2])) return message;
  const { recovery, ...forwarding } = message[2];
  return ['admission', message[1], { ...forwarding, ...recovery }];
}

export function forwardingFromWire(wire: WireForwarding): Forwarding {
  const { to, takesParts, recovered, isRecorded = false, mayResend = false } = wire;
  return { to, takesParts, recovered, recovery: { isRecorded, mayResend } };
}

function intentToWire(intent: Intent): WireIntent {
  const { second, group, placement, signature, close, closeValues, recording, ...same } = intent;
  const { browserCookie, ...sameOfPlacement } = placement;
  return {
    ...same,
    ...sameOfPlacement,
    ...close,
    otherId: second?.id,
    ambiguousPath: second?.isDecodedPath,
    group: group && true,
    member: group?.member,
    beside: browserCookie,
    call: signature,
    carried: closeValues,
    ...recordingToWire(recording),
  };
}

function intentFromWire(wire: WireIntent): Intent {
  const { role, id, maybeIds, firstSight, maybeShared, lastsAsStream, endless, key, refused } = wire;
  const { pinned, worker, replaces, visitor, reruns, cannotWait, startsNone, placed, otherId, caller } = wire;
  return {
    role,
    id,
    maybeIds,
    second: otherId === undefined ? undefined : { id: otherId, isDecodedPath: wire.ambiguousPath },
    firstSight,
    maybeShared,
    inner: wire.inner,
    learnsAs: wire.learnsAs,
    tellsLoss: wire.tellsLoss,
    lastsAsStream,
    group: wire.group && { member: wire.member },
    endless,
    key,
    placement: {
      pinned,
      worker,
      browserCookie: wire.beside,
      replaces,
      visitor,
      reruns,
      cannotWait,
      startsNone,
      placed,
    },
    signature: wire.call,
    close: caller === undefined ? undefined : { caller, takesParts: wire.takesParts },
    closeValues: wire.carried,
    recording: recordingFromWire(wire),
    refused,
  };
}

function recordingToWire(recording: Intent['recording']): Pick<WireIntent, 'journal' | 'recorded'> {
  if (recording === undefined || recording === 'host without recovery') return {};
  if (typeof recording === 'string')
    return recording === 'skip' ? { journal: 'skip' } : { journal: 'never', recorded: recording };
  const { request } = recording;
  if (!request.body) return { journal: 'never', recorded: { ...request, body: undefined } };
  if (request.rpc?.listens) return { journal: 'skip', recorded: { ...request, body: '' } };
  return { journal: { ...request, body: request.body.toString('latin1') } };
}

function recordingFromWire({ journal, recorded }: WireIntent): Intent['recording'] {
  const request = recorded ?? journal ?? 'host without recovery';
  if (typeof request === 'string') return request === 'never' ? 'other_host' : request;
  // Another host's front cannot reach a WebSocket that was rebuilt here.
  if (request.hasMessages) return 'other_host';
  const body = request.body === undefined ? undefined : Buffer.from(request.body, recorded ? 'base64' : 'latin1');
  return { request: { ...request, body } };
}

function partToWire(part: RecordedPart): [first: FirstForm<RecordedReply>, today?: WirePart] {
  if (typeof part === 'string') return part === 'skip' ? ['skip'] : ['never', part];
  if ('message' in part) return ['never'];
  if ('upload' in part) return ['never', { ...part, upload: part.upload.toString('base64') }];
  const inFirstForm = (reply: RecordedReply) =>
    mapReplyBodies(reply, (body: Buffer, encoding) => body.toString(encoding));
  const events = part.events?.filter(([name]) => name !== '');
  const isText = events?.every(([, data]) => isUtf8(data));
  if (part.body || (isText && events?.length === part.events?.length && !part.isOpenEnded)) return [inFirstForm(part)];
  const today = mapReplyBodies(part, (body: Buffer) => body.toString('base64'));
  if (part.isOpenEnded) return ['skip', today];
  return [isText ? inFirstForm({ ...part, events }) : 'never', today];
}

function partFromWire(first: FirstForm<RecordedReply>, today: WirePart | undefined): RecordedPart {
  const part = today ?? first;
  if (typeof part === 'string') return part === 'never' ? 'other_host' : part;
  if ('message' in part) return 'other_host';
  if ('upload' in part) return { ...part, upload: Buffer.from(part.upload, 'base64') };
  return mapReplyBodies(part, (body: string, encoding) => Buffer.from(body, today ? 'base64' : encoding));
}
