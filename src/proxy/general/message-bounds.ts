const [LINE_FEED, CARRIAGE_RETURN] = [10, 13];
const MAX_SIZE_DIGITS = 32;

/**
 * Finds where, in a connection's bytes, the requests that Node's parser has accepted end. Node does not say, and the
 * bytes behind them are the start of a head that it may yet refuse. Nothing that is forwarded depends on this.
 */
export class MessageBounds {
  /** The length of each accepted body whose head has not been passed yet, or -1 if it is chunked. */
  readonly #bodies: number[] = [];
  #state: 'between' | 'head' | 'size' | 'trailers' = 'between';
  #skipBytes = 0;
  /** Of the current line, in earlier pieces. */
  #lineBytes = 0;
  #sizeText = '';

  onAccepted(bodyBytes: number): void {
    this.#bodies.push(bodyBytes);
  }

  /** Takes each piece after Node has. Gives the offset from which it belongs to no accepted request. */
  follow(bytes: Buffer): number {
    let at = 0;
    let headAt = 0;
    while (at < bytes.length) {
      if (this.#skipBytes > 0) {
        const skipped = Math.min(this.#skipBytes, bytes.length - at);
        this.#skipBytes -= skipped;
        at += skipped;
      } else if (this.#state !== 'between') at = this.#readLine(bytes, at);
      else if (bytes[at] === CARRIAGE_RETURN || bytes[at] === LINE_FEED) at++;
      else {
        this.#state = 'head';
        headAt = at;
      }
    }
    return this.#state === 'head' ? headAt : at;
  }

  #readLine(bytes: Buffer, at: number): number {
    const feed = bytes.indexOf(LINE_FEED, at);
    const end = feed < 0 ? bytes.length : feed;
    this.#lineBytes += end - at;
    if (this.#state === 'size' && this.#sizeText.length < MAX_SIZE_DIGITS)
      this.#sizeText += bytes.toString('latin1', at, Math.min(end, at + MAX_SIZE_DIGITS));
    if (feed < 0) return end;
    const isEmpty = this.#lineBytes <= 1;
    this.#lineBytes = 0;
    if (this.#state === 'size') {
      const size = Number.parseInt(this.#sizeText, 16);
      this.#sizeText = '';
      if (size > 0) this.#skipBytes = size + '\r\n'.length;
      else this.#state = 'trailers';
    } else if (isEmpty && this.#state === 'trailers') this.#state = 'between';
    else if (isEmpty && this.#bodies.length > 0) {
      const bodyBytes = this.#bodies.shift() as number;
      this.#state = bodyBytes < 0 ? 'size' : 'between';
      this.#skipBytes = Math.max(0, bodyBytes);
    }
    return feed + 1;
  }
}
