// Which web pages may send requests, under `workers.allowed_origins`. `Host` is no evidence: a page whose name has been
// pointed at this machine sends an `Origin` that agrees with it.
import { refusal } from '../sessions/refusals.js';

const LOOPBACK = /^https?:\/\/(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?$/;

export const FOREIGN_ORIGIN = refusal(
  'forbidden_origin',
  "The request's Origin is not on loopback, and is not in workers.allowed_origins.",
);

export function isForeignOrigin(origin: string | undefined, allowed: readonly string[]): boolean {
  const name = origin?.toLowerCase();
  return name !== undefined && !LOOPBACK.test(name) && !allowed.includes(name);
}
