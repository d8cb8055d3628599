// The reply to a session's first close is saved, and a repeated close gets it again. A short one travels whole between
// the front and the router. A long one travels a part at a time, so that only the front's budget ever pays for it.
import type { PieceSource, ReplyHead } from '../proxy/exchange.js';
import { endToEnd } from '../proxy/fields.js';
import { OWNER_HEADER } from '../sessions/ids.js';
import { REPLY_PART_BYTES, type SavedReply } from '../sessions/intent.js';
import type { RouterChannel } from './router-channel.js';

const NOT_REPEATED = ['content-length', 'date', 'trailer', OWNER_HEADER];

/** `partsTo` is undefined if the session's host takes no parts. The result is undefined if the reply was not stored. */
export async function saveReply(
  reply: Pick<ReplyHead, 'status' | 'fields'>,
  pieces: Buffer[],
  caller: string,
  partsTo: RouterChannel | undefined,
): Promise<SavedReply | undefined> {
  const headers = endToEnd(reply.fields, [], (name) => NOT_REPEATED.includes(name));
  const head = { status: reply.status, headers, caller };
  const bytes = pieces.reduce((sum, { length }) => sum + length, 0);
  if (!partsTo || bytes <= REPLY_PART_BYTES) return { ...head, body: Buffer.concat(pieces).toString('base64') };
  for (const piece of pieces) {
    for (let at = 0; at < piece.length; at += REPLY_PART_BYTES) {
      const append = piece.toString('base64', at, at + REPLY_PART_BYTES);
      if ((await partsTo.transfer({ append })) === null) return undefined;
      // Other requests get their turn between two writes.
      await new Promise(setImmediate);
    }
  }
  return { ...head, body: '', bytes };
}

/** Calls `onGone` if the saved reply is released, or cannot be read, before all of it has passed. */
export function savedParts(router: RouterChannel, onGone: () => void): PieceSource {
  let readAt = 0;
  const fetch = async (give: (piece: Buffer) => void) => {
    const base64 = await router.transfer({ readAt });
    if (!base64) return onGone();
    const piece = Buffer.from(base64, 'base64');
    readAt += piece.length;
    give(piece);
  };
  return (give) => setImmediate(fetch, give);
}
