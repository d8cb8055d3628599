// Where the bodies are in a recorded reply. A journal's file and the link between two hosts each spell them in their own way.
import type { RecordedEvent, RecordedReply } from './recorded.js';

/** A value with `Body` in place of each of its Buffers. */
export type Spelled<Value, Body> = Value extends Buffer
  ? Body
  : Value extends object
    ? { [Key in keyof Value]: Spelled<Value[Key], Body> }
    : Value;

/** `encoding` is the one in which the first version of the journal and of the link spells this body as a string. */
type Change<From, To> = (body: From, encoding: BufferEncoding) => To;

export function mapEventBody<From, To>(
  [name, data, id]: Spelled<RecordedEvent, From>,
  change: Change<From, To>,
): Spelled<RecordedEvent, To> {
  const body = change(data, name === 'binary' ? 'latin1' : 'utf8');
  return id === undefined ? [name, body] : [name, body, id];
}

export function mapReplyBodies<From, To>(
  reply: Spelled<RecordedReply, From>,
  change: Change<From, To>,
): Spelled<RecordedReply, To> {
  // A copy with a field that its original lacks would be many times slower to make.
  const changed = { ...reply } as Omit<RecordedReply, 'body' | 'events'> & {
    body?: To;
    events?: Spelled<RecordedEvent, To>[];
  };
  if (reply.body !== undefined) changed.body = change(reply.body, 'latin1');
  if (reply.events) changed.events = reply.events.map((event) => mapEventBody(event, change));
  return changed;
}
