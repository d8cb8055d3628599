// Follows an event stream as its client gets it, to know which calls it has answered and whether it stands between events.
// That matters only if the stream is cut, so its text is merely kept, and is read when asked for or when it grows long.
import { Envelopes } from './envelopes.js';

const MAX_UNREAD_BYTES = 16 * 1024;
const DATA = 'data:';

export class PassedEvents {
  #unread = '';
  /** As much of the unfinished line as shows whether it is data. */
  #lineStart = '';
  #afterCarriageReturn = false;
  /** Undefined between events. */
  #event: Envelopes | undefined = undefined;

  /** While `isSkimmed` says so, a long stretch of the stream is dropped unread, and any result in it is missed. */
  constructor(private readonly listener: { onResult(id: string): void; readonly isSkimmed: boolean }) {}

  push(piece: Buffer): void {
    const isLong = this.#unread.length + piece.length > MAX_UNREAD_BYTES;
    if (isLong && this.listener.isSkimmed) {
      const tail = piece.toString('latin1', Math.max(0, piece.length - MAX_UNREAD_BYTES / 2));
      this.#unread = (this.#unread + tail).slice(-MAX_UNREAD_BYTES / 2);
      return;
    }
    this.#unread += piece.toString('latin1');
    if (isLong) this.read();
  }

  /** What must come before another event. An unfinished event gets a type that no client knows, so that it is ignored. */
  get separator(): string {
    if (this.#lineStart !== '') return '\nevent: cut\n\n';
    return this.#event ? 'event: cut\n\n' : '';
  }

  read(): void {
    if (this.#unread === '') return;
    const text = this.#unread.slice(this.#afterCarriageReturn && this.#unread[0] === '\n' ? 1 : 0);
    this.#afterCarriageReturn = this.#unread.endsWith('\r');
    this.#unread = '';
    for (const [index, part] of text.split(/\r\n?|\n/).entries()) {
      if (index > 0) this.#endLine();
      const missing = DATA.length - this.#lineStart.length;
      this.#lineStart += part.slice(0, missing);
      if (/^[^:]/.test(this.#lineStart)) this.#event ??= new Envelopes();
      if (this.#lineStart === DATA) this.#event?.push(part.slice(missing));
    }
  }

  #endLine(): void {
    if (this.#lineStart === '') {
      for (const id of this.#event?.results ?? []) this.listener.onResult(id);
      this.#event = undefined;
    }
    this.#lineStart = '';
  }
}
