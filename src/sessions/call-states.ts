// The whole life of one call, as the session registry knows it. Nothing here does I/O, reads a clock or waits.
//
// A worker does not stop a call when its connection breaks, and a client that has no reply may send the call again or
// carry on without it. So between `sent` and `delivered` a call is in doubt: if anything breaks there, the session's
// state may count the call twice or not at all. Two things guard against that, and both follow this table. The file
// `in-flight` marks a session for as long as it has such a call that is tracked, or that
// recovery could send again (owners/call.ts). With recovery on, the session's
// journal also tells how far the call had got, and so whether it can be sent again (recovery/followed-call.ts).

export type CallState =
  /** No worker that will keep the session has the call. It has not left yet, or was taken back. A resend is a new call. */
  | 'admitted'
  /** The front may have sent it, and none of its reply is known. */
  | 'sent'
  /** The start of its reply has been cleared for the client. */
  | 'answering'
  /** Its whole reply is recorded, and may be on its way to the client. Only recovery looks that far into a reply. */
  | 'answered'
  /** The front has passed the reply on. */
  | 'delivered'
  /** It has ended without that, so its client cannot know whether it ran. */
  | 'interrupted';

/** `ask_again` is a further message on a WebSocket, which awaits a reply in its turn. */
export type CallEvent = 'send' | 'take_back' | 'begin_reply' | 'end_reply' | 'ask_again' | 'deliver' | 'break_off';

const LEAVE_WORKER = { take_back: 'admitted', break_off: 'interrupted' } as const;

/** An event that a row lacks leaves the state alone. The diagram in the docs is drawn from this table. */
export const CALL_TRANSITIONS: Record<CallState, Partial<Record<CallEvent, CallState>>> = {
  admitted: { send: 'sent', break_off: 'interrupted' },
  sent: { begin_reply: 'answering', ...LEAVE_WORKER },
  answering: { end_reply: 'answered', ask_again: 'sent', deliver: 'delivered', ...LEAVE_WORKER },
  answered: { deliver: 'delivered', ...LEAVE_WORKER },
  delivered: {},
  interrupted: {},
};

export function nextCallState(state: CallState, event: CallEvent): CallState {
  return CALL_TRANSITIONS[state][event] ?? state;
}

/** The state once a part of the reply is known. */
export function afterReplyPart(state: CallState, isLast: boolean): CallState {
  const begun = nextCallState(state, 'begin_reply');
  return isLast ? nextCallState(begun, 'end_reply') : begun;
}

/** Whether a worker has the call, or its reply is on its way from there. */
export function isWithWorker(state: CallState): boolean {
  return state === 'sent' || state === 'answering' || state === 'answered';
}
