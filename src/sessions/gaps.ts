/** Why a session goes on without a journal, and so cannot be rebuilt. `status` counts each. */
export const GAPS = {
  never_route: 'it had a call of a route with replay: never',
  risky_tool: 'it called a tool that the server lists as destructive or open to the world',
  task: 'one of its calls left a task or a sealed state in its worker',
  stream: 'it has a WebSocket whose messages no rule calls its calls, or lasts as long as a stream',
  too_large:
    'a body, a message or its whole journal passed sessions.replay.max_bytes or limits.body, or a batch was too long',
  no_room: 'limits.body_budget or sessions.replay.budget had no room for one of its calls',
  disk: 'its journal could not be written or read',
  client_left: 'its client left a call before any of the reply',
  interrupted: 'the outcome of one of its calls is unknown',
  call_refused: "the gateway or the worker's server refused one of its calls",
  early_reply: 'a reply began before its request had been uploaded',
  unreadable_reply: 'one of its event streams could not be read as whole events',
  other_session: 'it began in a call of another session, or one of its replies named another',
  old_state: 'it began on a worker that still holds state of an earlier session with its ID',
  other_host: 'one of its calls came through a host that could not record it',
} as const;
export type Gap = keyof typeof GAPS;

/** A later release may have stored a name that this one does not know. */
export function gapNamed(name: string | undefined): Gap | undefined {
  return name !== undefined && Object.hasOwn(GAPS, name) ? (name as Gap) : undefined;
}
