// Work that is gathered during a turn of the event loop, and done at its end. Replies go first, so that what their
// delivery settles, such as a mark that can be cleared, is written in the same turn.
type Task = () => void;

const replies: Task[] = [];
const others: Task[] = [];
let isScheduled = false;

export function replyAtTurnEnd(send: Task): void {
  replies.push(send);
  schedule();
}

export function atTurnEnd(task: Task): void {
  others.push(task);
  schedule();
}

function schedule(): void {
  if (!isScheduled) setImmediate(endTurn);
  isScheduled = true;
}

function endTurn(): void {
  for (const send of replies) send();
  replies.length = 0;
  isScheduled = false;
  for (const task of others.splice(0)) task();
}
