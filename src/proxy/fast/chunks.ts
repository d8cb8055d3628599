// Reads the plain form of a chunked body: a size in up to seven hex digits, the data, and no extension or trailer.
import type { Inbox } from './inbox.js';

const MAX_DIGITS = 7;
const [CR, LF] = [13, 10];

/** Undefined if the byte is no hex digit. */
function hexDigit(byte: number): number | undefined {
  if (byte >= 48 && byte <= 57) return byte - 48;
  const letter = byte | 32;
  return letter >= 97 && letter <= 102 ? letter - 87 : undefined;
}

/** What comes next in the body. `last CR` and `last LF` are the empty line after the chunk of size 0. */
type Place = 'size' | 'size LF' | 'data' | 'data CR' | 'data LF' | 'last CR' | 'last LF' | 'over' | 'unusual';

export class ChunkReader {
  #place: Place = 'size';
  /** The size so far, and then how much of the chunk's data is still to come. */
  #size = 0;
  #digits = 0;
  #leadUp = '';

  get isOver(): boolean {
    return this.#place === 'over';
  }

  /**
   * Set once a byte is not plain. Another parser must go on from that byte, which stays in the inbox, and this is the
   * start of a body that brings the parser to the same place. Its only data, if any, is a made-up `-`.
   */
  get leadUp(): string | undefined {
    return this.#place === 'unusual' ? this.#leadUp : undefined;
  }

  /** Takes the inbox's next buffer, and gives the data of all the chunks in it, moved together within that buffer. */
  take(inbox: Inbox): Buffer | undefined {
    const bytes = this.#place === 'over' || this.#place === 'unusual' ? undefined : inbox.peek(Infinity);
    if (!bytes) return undefined;
    let [at, start, end] = [0, 0, 0];
    while (at < bytes.length && this.#place !== 'over') {
      if (this.#place === 'data') {
        const length = Math.min(this.#size, bytes.length - at);
        if (end === 0) start = end = at;
        else bytes.copyWithin(end, at, at + length);
        end += length;
        at += length;
        this.#size -= length;
        if (this.#size === 0) this.#place = 'data CR';
      } else if (this.#step(bytes[at] as number)) at++;
      else break;
    }
    inbox.skip(at);
    return bytes.subarray(start, end);
  }

  /** Takes one byte that is not data, and says whether it was plain. */
  #step(byte: number): boolean {
    const place = this.#place;
    const digit = place === 'size' && this.#digits < MAX_DIGITS ? hexDigit(byte) : undefined;
    if (digit !== undefined) {
      this.#size = this.#size * 16 + digit;
      this.#digits++;
    } else if (byte === CR && place === 'size' && this.#digits > 0) this.#place = 'size LF';
    else if (byte === LF && place === 'size LF') this.#place = this.#size > 0 ? 'data' : 'last CR';
    else if (byte === CR && place === 'data CR') this.#place = 'data LF';
    else if (byte === LF && place === 'data LF') {
      this.#place = 'size';
      this.#digits = 0;
    } else if (byte === CR && place === 'last CR') this.#place = 'last LF';
    else if (byte === LF && place === 'last LF') this.#place = 'over';
    else {
      const size = this.#digits > 0 ? this.#size.toString(16) : '';
      const texts: Partial<Record<Place, string>> = {
        'size LF': `${size}\r`,
        'data CR': '1\r\n-',
        'data LF': '1\r\n-\r',
        'last CR': '0\r\n',
        'last LF': '0\r\n\r',
      };
      this.#leadUp = texts[place] ?? size;
      this.#place = 'unusual';
    }
    return this.#place !== 'unusual';
  }
}
