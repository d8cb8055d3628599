// One process's end of the pipes between a front and the primary.
//
// Each direction has a pipe of its own. Were they one, a write to a front that has just been killed would close it, and the
// primary would never read which replies that front had delivered.
import type { Socket } from 'node:net';
import { ignore } from '../proxy/connections.js';
import { descriptorOf, write } from '../proxy/fast/raw-socket.js';
import { Outbox } from '../proxy/outbox.js';
import { BatchReader, BatchWriter, type LongForm } from './batches.js';
import type { ToFront, ToPrimary } from './messages.js';

/** The pipes' descriptors in a front. */
export const [TO_FRONT, TO_PRIMARY] = [4, 5];

/** Gives where to post messages for the other process. */
export function openChannel<Incoming extends ToFront | ToPrimary, Outgoing extends ToFront | ToPrimary>(
  incoming: Socket,
  outgoing: Socket,
  longForm: LongForm,
  onMessage: (message: Incoming) => void,
): Outbox<Outgoing> {
  const reader = new BatchReader(longForm, (message) => onMessage(message as Incoming));
  const writer = new BatchWriter(longForm);
  const descriptor = descriptorOf(outgoing);
  incoming.on('error', ignore).on('data', (piece) => reader.push(piece));
  outgoing.on('error', ignore);
  return new Outbox((batch) => write(outgoing, descriptor, '', writer.write(batch)));
}
