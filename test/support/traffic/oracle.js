// Judges a case by what its client saw, and by what was done to the workers. Where a race leaves the gateway a choice,
// it allows either outcome.
import { BODY_LIMIT, JOURNAL_LIMIT } from './cases.js';
import { hashOf } from './protocol.js';

/** Generous room for a call's head and for the entries about it in a journal. */
const ENTRY_BYTES = 4096;
/** A reply up to this size that is written at once reaches the client whole or not at all. */
const ONE_PIECE_BYTES = 1024;

const isGetStream = ({ call }) => call?.method === 'GET' && call.reply.shape === 'events';
const breaksOf = ({ call }) => ({ once: 1, always: 3 })[call?.reply.breaks?.times] ?? 0;
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);

/** A call counts if its client saw all of its reply, or closed its stream after an event. Any other may count once. */
function hasCounted(seen) {
  if (seen.outcome === 'whole') return true;
  return seen.outcome === 'left' && seen.call.leavesAfter !== undefined && !(seen.racedWith && isGetStream(seen));
}

function isPossibleHash(hash, seen) {
  let histories = [[]];
  for (const call of seen.filter(({ digest }) => digest))
    histories = histories.flatMap((calls) => (hasCounted(call) ? [[...calls, call]] : [[...calls, call], calls]));
  return histories.some((calls) => hashOf(calls) === hash);
}

/** A connection that breaks may take with it the part of a reply that the gateway had passed on. */
function wasCutWithinReply({ outcome, status, call, replyBytes }) {
  if (outcome !== 'cut' || !call) return false;
  const { shape, holds, breaks } = call.reply;
  const comesInParts = shape !== 'whole' || replyBytes > ONE_PIECE_BYTES || [holds, breaks?.when].includes('within');
  return status !== undefined || (replyBytes > 0 && comesInParts);
}

/** The first of the manual's reasons for which this session need not be rebuilt, if it has any. */
function excuseOf({ seen }, kills, cause) {
  const breaks = sum(seen, breaksOf);
  // A call is written to the journal each time that it is sent.
  const journalBytes = sum(seen, (each) => {
    const sendings = each.call ? 1 + kills + breaks : 1;
    return (ENTRY_BYTES + each.sentBytes) * sendings + each.replyBytes;
  });
  const excuses = {
    'a body or message past max_bytes': seen.some(({ sentBytes }) => sentBytes > JOURNAL_LIMIT),
    'a message past limits.body': seen.some(({ longestMessage }) => longestMessage > BODY_LIMIT),
    'a client that left before the reply': seen.some(
      ({ outcome, call }) => outcome === 'left' && call.leaves !== 'within',
    ),
    'a reply that began before its upload ended': seen.some(({ call }) => call?.reply.isEarly),
    'a reply that was cut': seen.some(
      (each) => !isGetStream(each) && (wasCutWithinReply(each) || each.racedWith === 'killed'),
    ),
    'a call in flight at three deaths or drops': cause === 'call_kills_workers' && kills + breaks >= 3,
    // A round leaves one worker alive and the others are replaced, so only dropped calls can use all workers up.
    'no worker that has never held it': cause === 'no_worker_to_rebuild' && breaks > 0,
    'a journal that may be past max_bytes': journalBytes > JOURNAL_LIMIT,
  };
  return Object.keys(excuses).find((name) => excuses[name]);
}

/**
 * Returns a `fault`, or else the `excuse` for the session's loss, or else nothing, as the session came through.
 * `fates` says which workers had been `killed` or `moved` by the case's end. `cause` is from the session's owner file.
 */
export function judge(client, fates, cause) {
  const { seen, summary, loss, owners, hangs } = client;
  const kills = [...fates.values()].filter((fate) => fate === 'killed').length;
  // A session may have been moved to a worker, and been killed there, without any reply that shows it.
  const mayHaveBeenKilled = kills > 0 && (kills < fates.size || [...owners].some((id) => fates.get(id) === 'killed'));
  const wasHit = mayHaveBeenKilled || seen.some(breaksOf);
  const excuse = wasHit ? excuseOf(client, kills, cause) : undefined;
  const isUnserved = (each) => {
    if (each.refusal === 'too_large' || each.refusal === 'request_timeout') return true;
    if (each.saysLost || (each.outcome !== 'cut' && each.outcome !== 'refused')) return false;
    if (each.isBeforeBlow && !seen.some(breaksOf)) return true;
    // A GET's event stream may be cut even before its head has passed, and its client then opens another.
    const isCut =
      each.outcome === 'cut' || (each.refusal === 'worker_failed' && each.call?.reply.breaks?.when === 'within');
    return !excuse && !(isCut && isGetStream(each) && (fates.size > 0 || wasHit));
  };

  if (seen.some(({ outcome }) => outcome === 'garbled')) return { fault: 'wrong reply' };
  if (hangs) return { fault: 'hang' };
  if (summary && !isPossibleHash(summary.hash, seen)) return { fault: 'wrong state' };
  if (!summary && loss && !excuse) return { fault: 'needless loss' };
  if (seen.some(isUnserved)) return { fault: 'call not served' };
  if (!summary && !loss) return { fault: 'call not served' };
  return summary ? {} : { excuse };
}
