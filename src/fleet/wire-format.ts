// How a router's messages are spelled between hosts. Hosts of different releases must link, so the spelling never
// changes, whatever the types in sessions/intent.ts become. A field is only ever added here.
import type { AnswerMessage, StepMessage } from '../routing/remote-router.js';
import type { Forwarding, Intent, Outcome, Placement } from '../sessions/intent.js';
import type { Recorded, RecordedRequest, RecoveryOrders } from '../sessions/recorded.js';

type Regrouped = 'second' | 'group' | 'placement' | 'signature' | 'close' | 'closeValues' | 'recording';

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
  journal?: Recorded<RecordedRequest>;
}

type WireOutcome = Omit<Outcome, 'closeValues'> & { carried?: string };
type WireForwarding = Omit<Forwarding, 'recovery'> & Partial<RecoveryOrders>;
type Except<Message, Name> = Exclude<Message, [Name, ...unknown[]]>;

export type WireStep =
  Except<StepMessage, 'admit' | 'settle'> | ['admit', number, WireIntent] | ['settle', number, WireOutcome];
export type WireAnswer = AnswerMessage | ['admission', number, WireForwarding];

export function stepToWire(message: StepMessage): WireStep {
  if (message[0] === 'admit') return ['admit', message[1], intentToWire(message[2])];
  if (message[0] !== 'settle') return message;
  const { closeValues, ...outcome } = message[2];
  return ['settle', message[1], { ...outcome, carried: closeValues }];
}

export function stepFromWire(message: WireStep): StepMessage {
  if (message[0] === 'admit') return ['admit', message[1], intentFromWire(message[2])];
  if (message[0] !== 'settle') return message;
  const { carried, ...outcome } = message[2];
  return ['settle', message[1], { ...outcome, closeValues: carried }];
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
  const recorded = typeof recording === 'object' ? recording.request : recording;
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
    journal: recorded === 'host without recovery' ? undefined : recorded,
  };
}

function intentFromWire(wire: WireIntent): Intent {
  const { role, id, maybeIds, firstSight, maybeShared, lastsAsStream, endless, key, refused } = wire;
  const { pinned, worker, replaces, visitor, reruns, cannotWait, placed, otherId, caller } = wire;
  return {
    role,
    id,
    maybeIds,
    second: otherId === undefined ? undefined : { id: otherId, isDecodedPath: wire.ambiguousPath },
    firstSight,
    maybeShared,
    lastsAsStream,
    group: wire.group && { member: wire.member },
    endless,
    key,
    placement: { pinned, worker, browserCookie: wire.beside, replaces, visitor, reruns, cannotWait, placed },
    signature: wire.call,
    close: caller === undefined ? undefined : { caller, takesParts: wire.takesParts },
    closeValues: wire.carried,
    recording: recordingFromWire(wire.journal),
    refused,
  };
}

function recordingFromWire(request: WireIntent['journal']): Intent['recording'] {
  if (typeof request !== 'object') return request ?? 'host without recovery';
  // Another host's front cannot reach a WebSocket that was rebuilt here.
  return request.hasMessages ? 'never' : { request };
}
