// The session registry's part in a hand-over between hosts (fleet/giver.ts): records that it holds and must not serve.
//
// Such a record counts as being rebuilt, so its requests wait and no clock ends it. Once a giver has let it go, no request
// is refused on its behalf either, since the taker may be serving the session: each is sent back to look elsewhere.
import type { Transit, Transits } from '../routing/hand-over.js';
import { isLive } from '../sessions/lifecycle.js';
import type { Assignments } from './assignments.js';
import { type Context, diskRefusal } from './context.js';
import type { Entry } from './entry.js';
import { type OwnerFile, transitFile } from './owner-file.js';
import type { Table } from './table.js';
import type { WaitingRoom } from './waiting-room.js';

/** A session's owner files by their names, the first name first. */
export type OwnerFiles = [hash: string, file: OwnerFile][];

export class RegistryTransits implements Transits {
  constructor(
    private readonly parts: { context: Context; table: Table; waiting: WaitingRoom; assignments: Assignments },
  ) {}

  of(hash: string): Transit | undefined {
    return this.parts.table.peek(hash)?.transit;
  }

  *all(): Generator<[string[], Transit]> {
    for (const entry of this.parts.table.entries()) if (entry.transit) yield [entry.hashes, entry.transit];
  }

  /** Throws if the disk fails. */
  filesOf(entry: Entry): OwnerFiles {
    const { table } = this.parts;
    const { session, aliases = [] } = entry;
    if (!session) return [];
    entry.closeValues = table.closeValues(entry);
    const saved = session.state === 'fenced' ? table.savedReply(entry) : undefined;
    return [entry, ...aliases].map((name) => [name.hash, entry.toFile(session, name, saved)]);
  }

  /** Throws, and changes nothing, if the disk fails. */
  letGo(entry: Entry, transit: Transit): void {
    for (const [hash, file] of this.filesOf(entry).slice(0, 1))
      this.parts.context.store.replace(hash, transitFile(file, transit));
    entry.transit = transit;
    entry.hasLeft = true;
  }

  /** None of the names may have a record here. Throws if the disk fails, and then `forget` removes what is left. */
  receive(files: OwnerFiles, transit: Transit): void {
    const { context, table } = this.parts;
    for (const [hash, file] of files) {
      // Until the session is served here, a request that follows its key belongs to the giver.
      context.store.create(hash, file.alias_of ? file : transitFile({ ...file, key: undefined }, transit, file.key));
      table.find(hash);
    }
  }

  keep(hash: string): void {
    const { context, table, waiting, assignments } = this.parts;
    const entry = table.peek(hash);
    if (!entry?.transit || !entry.session) return;
    const { side, key } = entry.transit;
    if (side === 'giver') table.lose(entry, 'hand_over_failed');
    entry.transit = undefined;
    entry.hasLeft = false;
    entry.key ??= key;
    if (key !== undefined && isLive(entry.session.state)) assignments.holdKey(key, entry.session.owner);
    try {
      table.rewrite(entry, entry.session.state === 'fenced' ? table.savedReply(entry) : undefined);
    } catch (error) {
      diskRefusal(context, hash, error);
      table.rewrite(entry);
    }
    waiting.recheck(entry);
    waiting.wake();
  }

  forget(hash: string): boolean {
    const { context, table, waiting } = this.parts;
    const entry = table.peek(hash);
    if (!entry?.transit) return true;
    entry.hasLeft = true;
    try {
      // The app's close of this host's copy will need them.
      entry.closeValues = table.closeValues(entry);
      table.apply(entry, { type: 'release' });
    } catch (error) {
      diskRefusal(context, hash, error);
      return false;
    }
    entry.transit = entry.rebuild = undefined;
    waiting.wake();
    return true;
  }
}
