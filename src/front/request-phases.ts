// The whole life of a request in a front. Nothing here does I/O, reads a clock or waits.
//
// The order of the phases is a correctness rule. A request reaches no worker before the router has admitted it, and a
// client sees neither the end of a reply nor a refusal before the router has recorded what that means for the session.
// So whatever the client sends next meets the consequences of what it has seen.
//
// The client, the worker, the router and the clock all act on a request at their own pace, so news often comes too late
// to matter, such as a reply to a request that is being refused. The table ignores it. request-steps.ts follows the table.

export type Phase =
  /** The rules read the request, and as much of its body as they need. */
  | 'identifying'
  /** The router decides where the request goes. It may queue the request first. */
  | 'admitting'
  /** The request travels to its worker, and no reply has come yet. */
  | 'forwarding'
  /** The rules read the reply's head, and as much of its body as they need. */
  | 'inspecting'
  /** Before an event stream's early events pass, the router checks that the session is still whole. */
  | 'checking'
  /** The router records the reply's outcome. */
  | 'settling'
  /** The worker's reply, or a long saved reply, passes to the client. */
  | 'relaying'
  /** The router records the ending, and then the client gets a refusal. */
  | 'refusing'
  /** The router records the ending, and then the reply that was passing is broken off. */
  | 'cutting'
  /** The gateway's own answer passes to the client. */
  | 'responding'
  | 'finished';

export type PhaseEvent =
  'admit' | 'forward' | 'inspect' | 'check' | 'settle' | 'relay' | 'refuse' | 'cut' | 'answer' | 'finish';

const END = { finish: 'finished' } as const;
/** A request is admitted again if it never left, or if its route allows a rerun. */
const LEAVE_WORKER = { admit: 'admitting', refuse: 'refusing', ...END } as const;

const TRANSITIONS: Record<Phase, Partial<Record<PhaseEvent, Phase>>> = {
  identifying: { admit: 'admitting', answer: 'responding', ...END },
  admitting: { forward: 'forwarding', relay: 'relaying', answer: 'responding', refuse: 'refusing', ...END },
  forwarding: { inspect: 'inspecting', ...LEAVE_WORKER },
  inspecting: { check: 'checking', settle: 'settling', relay: 'relaying', ...LEAVE_WORKER },
  checking: { inspect: 'inspecting', ...LEAVE_WORKER },
  settling: { relay: 'relaying', ...LEAVE_WORKER },
  relaying: { admit: 'admitting', cut: 'cutting', ...END },
  refusing: { answer: 'responding', ...END },
  cutting: END,
  responding: END,
  finished: {},
};

/** Undefined if the event does not apply in this phase. */
export function nextPhase(phase: Phase, event: PhaseEvent): Phase | undefined {
  return TRANSITIONS[phase][event];
}

/** Whether the request has been given to a worker, and its reply has not been cleared for the client yet. */
export function awaitsClearance(phase: Phase): boolean {
  return phase === 'forwarding' || phase === 'inspecting' || phase === 'checking' || phase === 'settling';
}
