export interface Scheduled {
  dueAtMs: number;
  /** Its place in the heap, or -1. */
  heapIndex: number;
}

/** A binary heap whose items can move and leave, so that it never holds an item that is no longer due. */
export class Deadlines<Item extends Scheduled> {
  readonly #heap: Item[] = [];

  get size(): number {
    return this.#heap.length;
  }

  first(): Item | undefined {
    return this.#heap[0];
  }

  set(item: Item, dueAtMs: number): void {
    item.dueAtMs = dueAtMs;
    if (item.heapIndex < 0) item.heapIndex = this.#heap.push(item) - 1;
    this.#place(item, item.heapIndex);
  }

  delete(item: Item): void {
    if (item.heapIndex < 0) return;
    const last = this.#heap.pop() as Item;
    if (last !== item) this.#place(last, item.heapIndex);
    item.heapIndex = -1;
  }

  #place(item: Item, from: number): void {
    const heap = this.#heap;
    let index = from;
    for (;;) {
      let next = (index - 1) >> 1;
      if (index === 0 || (heap[next] as Item).dueAtMs <= item.dueAtMs) {
        next = index * 2 + 1;
        if (next + 1 < heap.length && (heap[next + 1] as Item).dueAtMs < (heap[next] as Item).dueAtMs) next++;
        if (next >= heap.length || (heap[next] as Item).dueAtMs >= item.dueAtMs) break;
      }
      const moved = heap[next] as Item;
      heap[index] = moved;
      moved.heapIndex = index;
      // Keeps the hole's old content from being compared in the next round.
      heap[next] = item;
      index = next;
    }
    heap[index] = item;
    item.heapIndex = index;
  }
}
