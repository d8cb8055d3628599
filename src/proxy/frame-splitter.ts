const MAX_HEADER_BYTES = 14;

/**
 * Finds where a WebSocket's messages end, without reading them. So a message that is too long to hold is known by its
 * frame's header, and its bytes are still as they came, to be passed on.
 */
export class FrameSplitter {
  /** A message is longer than the limit. All further bytes are only held. */
  isOversized = false;
  /** The earlier frames of the message that is arriving. */
  #frames: Buffer[] = [];
  #framesBytes = 0;
  #unsplit: Buffer[] = [];
  #unsplitBytes = 0;
  /** How many bytes the next frame needs at least. */
  #wantedBytes = 2;

  /** `onFrames` gets a control frame, or all frames of one message. */
  constructor(
    private readonly maxMessageBytes: number,
    private readonly onFrames: (frames: Buffer[]) => void,
  ) {}

  /** All bytes that `onFrames` has not had. */
  get held(): Buffer {
    return Buffer.concat([...this.#frames, ...this.#unsplit]);
  }

  push(bytes: Buffer): void {
    this.#unsplit.push(bytes);
    this.#unsplitBytes += bytes.length;
    if (this.isOversized || this.#unsplitBytes < this.#wantedBytes) return;
    let rest = this.#unsplit.length === 1 ? bytes : Buffer.concat(this.#unsplit);
    for (;;) {
      this.#wantedBytes = frameBytes(rest) ?? rest.length + 1;
      this.isOversized = this.#framesBytes + this.#wantedBytes > this.maxMessageBytes + MAX_HEADER_BYTES;
      if (this.isOversized || rest.length < this.#wantedBytes) break;
      this.#take(rest.subarray(0, this.#wantedBytes));
      rest = rest.subarray(this.#wantedBytes);
    }
    this.#unsplit = rest.length > 0 ? [rest] : [];
    this.#unsplitBytes = rest.length;
  }

  #take(frame: Buffer): void {
    const [isFinal, isControl] = [frame.readUInt8(0) & 0x80, frame.readUInt8(0) & 0x08];
    if (isControl) return void this.onFrames([frame]);
    this.#frames.push(frame);
    this.#framesBytes = isFinal ? 0 : this.#framesBytes + frame.length;
    if (isFinal) this.onFrames(this.#frames.splice(0));
  }
}

/** Follows the frames of a WebSocket's bytes as they pass, and holds none of them. */
export class FrameFollower {
  /** How much of the present frame is still to come. */
  #leftBytes = 0;
  /** The start of a frame whose length is not known yet. */
  #start: Buffer | undefined;

  get isBetweenFrames(): boolean {
    return this.#leftBytes === 0 && !this.#start;
  }

  /** `onFrame` gets the first byte of each frame that begins in this piece, and where that is. */
  follow(piece: Buffer, onFrame?: (firstByte: number, at: number) => void): void {
    const bytes = this.#start ? Buffer.concat([this.#start, piece]) : piece;
    const earlierBytes = bytes.length - piece.length;
    let at = this.#leftBytes;
    this.#start = undefined;
    while (at < bytes.length && !this.#start) {
      const rest = at === 0 ? bytes : bytes.subarray(at);
      const length = frameBytes(rest);
      if (at >= earlierBytes) onFrame?.(rest.readUInt8(0), at - earlierBytes);
      if (length === undefined) this.#start = Buffer.from(rest);
      at += length ?? rest.length;
    }
    this.#leftBytes = at - bytes.length;
  }
}

/** A server's close frame, with no reason. */
export function closeFrame(code: number): Buffer {
  return Buffer.from([0x88, 2, code >> 8, code & 0xff]);
}

/** The length of the frame that starts here (RFC 6455, section 5.2). Undefined until enough of its header has come. */
function frameBytes(bytes: Buffer): number | undefined {
  if (bytes.length < 2) return undefined;
  const short = bytes.readUInt8(1) & 0x7f;
  const lengthEnd = short === 127 ? 10 : short === 126 ? 4 : 2;
  if (bytes.length < lengthEnd) return undefined;
  const payload = short === 127 ? Number(bytes.readBigUInt64BE(2)) : short === 126 ? bytes.readUInt16BE(2) : short;
  return lengthEnd + (bytes.readUInt8(1) & 0x80 ? 4 : 0) + payload;
}
