import { LRUCache } from 'lru-cache';

const ENTRIES = 4096;
const MAX_LENGTH = 512;

/**
 * Remembers a function's results for the latest short texts. Every call of a session brings the same cookie and ID, and
 * decoding and hashing them took a twentieth of a small call's CPU.
 */
export function remembering<Result>(compute: (text: string) => Result): (text: string) => Result {
  const results = new LRUCache<string, NonNullable<Result>>({ max: ENTRIES });
  return (text) => {
    if (text.length > MAX_LENGTH) return compute(text);
    // Moving a result to the front would cost more than computing it again when its turn to go has come.
    const known = results.peek(text);
    if (known !== undefined) return known;
    const result = compute(text);
    // The key is copied, since a slice of a request's text would keep all of that text in memory.
    if (result) results.set(` ${text}`.slice(1), result);
    return result;
  };
}
