// The simulator's outside world: a disk, workers and a clock, all in memory and driven by one seed.
import { Slots } from '../../src/owners/slots.js';
import { entriesIn } from '../../src/recovery/journal/entries.js';
import { postAnswer } from '../../src/routing/answers.js';
import { isIdHash } from '../../src/sessions/ids.js';
import { random } from './random.js';

export const QUIET = { debug() {}, info() {}, warn() {}, error() {} };

export class Violation extends Error {}

const OUT_OF_DESCRIPTORS = Object.assign(new Error('EMFILE'), { code: 'EMFILE' });

/** What outlives a gateway. A gateway writes through a `mount`, which goes dead at its crash. */
export class Disk {
  files = new Map();
  /** The file `in-flight`. It starts small, so that a gateway reads it quickly. */
  inFlight = Buffer.alloc(64 * 64, '-');
  /** The text of each journal. Only where there are any may a session change its owner. */
  journals = undefined;
  full = false;
  copiesOnWrite = false;
  unreadable = false;
  refusedWrites = 0;
  failedReads = 0;
  /** The kinds of journal entry that a crash has torn. */
  tornWrites = new Set();
  /** The gateway crashes just before this many more writes. */
  crashIn = Infinity;
  /** Where among the writes of one batch of marks a gateway has crashed, counted from 1. */
  tornBatches = new Set();

  get marks() {
    return this.inFlight.toString('latin1').match(/.{64}/g).filter(isIdHash);
  }

  /** Unless `run.turnEnds` collects them, marks are written just before the next answers are delivered. */
  mount(run, check) {
    // A dead gateway's code runs on to the end of its step, but leaves no trace.
    const write = (needsSpace, change) => {
      if (--this.crashIn === 0) run.dead = true;
      if (run.dead) return;
      if (needsSpace && this.full) {
        this.refusedWrites++;
        throw new Error('ENOSPC');
      }
      change();
    };
    const store = {
      names: () => [...this.files.keys()],
      pathOf: (name) => name,
      read: (name) => {
        if (!this.unreadable) return this.files.get(name);
        this.failedReads++;
        throw OUT_OF_DESCRIPTORS;
      },
      remove: (name) => write(false, () => this.files.delete(name)),
      checkWritable: () => this.full && write(true, () => {}),
      create: (name, file) =>
        write(true, () => {
          check(!this.files.has(name), 'an ID has one owner');
          this.files.set(name, file);
        }),
      replace: (name, file) =>
        write(true, () => {
          check(this.journals || this.files.get(name)?.owner === file.owner, 'an ID has one owner');
          this.files.set(name, file);
        }),
    };
    const slots = this.#mountSlots(run, write);
    return { store, slots, savedBodies: { keepOnly() {} }, journals: this.journals && this.#mountJournals(run, write) };
  }

  /** With pages of one slot, each mark of a batch is a write of its own, and a crash can come before any of them. */
  #mountSlots(run, write) {
    let writes = 0;
    const storage = {
      pageBytes: 64,
      read: () => Buffer.from(this.inFlight),
      write: (bytes, at) => {
        writes++;
        if (!run.dead && this.crashIn === 1) this.tornBatches.add(writes);
        // Some file systems need room even to overwrite.
        write(this.copiesOnWrite, () => {
          if (at >= this.inFlight.length) this.inFlight = Buffer.concat([this.inFlight, bytes]);
          else bytes.copy(this.inFlight, at);
        });
        return bytes.length;
      },
    };
    return new Slots(storage, (task) => {
      const endTurn = () => {
        writes = 0;
        task();
      };
      if (run.turnEnds) run.turnEnds.push(endTurn);
      else postAnswer({ receive: endTurn }, []);
    });
  }

  #mountJournals(run, write) {
    const { journals } = this;
    const textOf = (hash) => {
      if (!journals.has(hash)) throw Object.assign(new Error('ENOENT'), { code: 'ENOENT' });
      return journals.get(hash);
    };
    const add = (hash, before, bytes) => {
      const text = bytes.toString('latin1');
      // A crash or a full disk leaves half of the entry.
      if (!run.dead && (this.full || this.crashIn === 1)) {
        journals.set(hash, before + text.slice(0, text.length / 2));
        if (this.crashIn === 1) this.tornWrites.add(/"type":"(\w+)"/.exec(text)[1]);
      }
      write(true, () => journals.set(hash, before + text));
    };
    return {
      list: () => [...journals].map(([hash, text]) => [hash, text.length]),
      pathOf: (hash) => hash,
      create: (hash, bytes) => add(hash, '', bytes),
      append: (hash, bytes) => add(hash, textOf(hash), bytes),
      remove: (hash) => write(false, () => journals.delete(hash)),
      read: (hash, mend) => {
        if (this.unreadable) throw OUT_OF_DESCRIPTORS;
        const text = textOf(hash);
        const cut = (wholeBytes) => mend && !run.dead && journals.set(hash, text.slice(0, wholeBytes));
        return entriesIn([Buffer.from(text, 'latin1')], cut);
      },
    };
  }

  /** The file that counts for a name. */
  record(hash) {
    const file = this.files.get(hash);
    return file?.alias_of ? this.files.get(file.alias_of) : file;
  }
}

/** Checks a property for each seed from 1 up, and names the first that breaks it. */
export function forSeeds(count, check) {
  for (let seed = 1; seed <= count; seed++) {
    try {
      check(random(seed), seed);
    } catch (error) {
      error.message = `seed ${seed}: ${error.message}`;
      throw error;
    }
  }
}
