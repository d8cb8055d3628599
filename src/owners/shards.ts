const COUNT = 256;

/** A table by hash, in many Maps. One Map of a million entries would stop the process each time that it grows. */
export class Shards<Value> {
  readonly all = Array.from({ length: COUNT }, () => new Map<string, Value>());
  #turn = 0;

  /** Takes a hash, or at least its first two digits. */
  of(hash: string): Map<string, Value> {
    return this.all[(digit(hash, 0) << 4) | digit(hash, 1)] as Map<string, Value>;
  }

  /** The shards in turn, passing over empty ones. */
  next(): Map<string, Value> {
    for (let tried = 1; ; tried++) {
      this.#turn = (this.#turn + 1) % COUNT;
      const shard = this.all[this.#turn] as Map<string, Value>;
      if (shard.size > 0 || tried === COUNT) return shard;
    }
  }
}

function digit(hex: string, index: number): number {
  const code = hex.charCodeAt(index);
  return (code < 97 ? code : code - 87) & 15;
}
