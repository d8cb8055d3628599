// Delivers routers' answers after the call that caused them has returned.
//
// An answer can set off a chain: an admitted request fails at once, finishes, and frees a seat for the next one. If each
// link called the next directly, a router would be entered again halfway through a change. So answers wait in one queue
// for the whole process, and are delivered in order from a microtask.
import type { Answer, Requester } from './router.js';

const READY = Promise.resolve();
const queue: (Requester | Answer)[] = [];
let isScheduled = false;
let isDelivering = false;

export function postAnswer(to: Requester, answer: Answer): void {
  queue.push(to, answer);
  if (isScheduled || isDelivering) return;
  isScheduled = true;
  void READY.then(deliverScheduled);
}

/**
 * Delivers the waiting answers now. A front calls this as the last thing that it does with a head that it has just
 * read: the body behind that head is still in the read buffer then, and can be passed on without a copy.
 */
export function deliverAnswers(): void {
  if (isDelivering) return;
  isDelivering = true;
  try {
    for (let at = 0; at < queue.length; at += 2) (queue[at] as Requester).receive(queue[at + 1] as Answer);
  } finally {
    queue.length = 0;
    isDelivering = false;
  }
}

function deliverScheduled(): void {
  isScheduled = false;
  deliverAnswers();
}
