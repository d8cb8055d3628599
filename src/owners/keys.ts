/** Further keys that workers own, so that a stop or cancel finds the running work. */
export class Keys {
  /** A worker stands in a key's list once for each session or request that holds the key. */
  readonly #owners = new Map<string, string[]>();

  get size(): number {
    return this.#owners.size;
  }

  /** The worker that took the key last. */
  ownerOf(key: string): string | undefined {
    return this.#owners.get(key)?.at(-1);
  }

  hold(key: string, owner: string): void {
    const owners = this.#owners.get(key);
    if (owners) owners.push(owner);
    else this.#owners.set(key, [owner]);
  }

  drop(key: string, owner: string): void {
    const owners = this.#owners.get(key);
    const index = owners?.lastIndexOf(owner) ?? -1;
    if (index >= 0) owners?.splice(index, 1);
    if (owners?.length === 0) this.#owners.delete(key);
  }
}
