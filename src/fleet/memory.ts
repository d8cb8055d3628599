// What a host remembers of its fleet from one run to the next, since the store may have forgotten it.
import fs from 'node:fs';
import { join } from 'node:path';
import { randomId } from '../sessions/ids.js';
import { formatAddress, type TcpAddress } from '../sessions/worker.js';
import { replaceFile } from '../system/files.js';
import { codeOf, messageOf } from '../system/log.js';
import type { ReportTrouble, TroubleKind } from '../system/troubles.js';
import type { KnownHost } from './store.js';

const VERSION = 1;
/** Any other failure of a write is the disk's. */
const TROUBLES: Record<string, TroubleKind> = { ENOENT: 'runtime_dir', EMFILE: 'descriptors', ENFILE: 'descriptors' };

export interface RememberedPeer extends KnownHost {
  /** This host has asked the store to end the peer's lease, and has not heard the result. */
  readonly accused: boolean;
  /** The latest epoch that is known to have been told of every lease that this peer has ended. */
  readonly vouchedEpoch: string | undefined;
}

export interface Memory {
  readonly id: string;
  readonly life: number;
  /** This host's lease has ended, and its sessions may not all have been marked lost yet. */
  readonly ended: boolean;
  readonly epoch: string | undefined;
  readonly published: string | undefined;
  readonly peers: RememberedPeer[];
}

export function blankMemory(id: string): Memory {
  return { id, life: 1, ended: false, epoch: undefined, published: undefined, peers: [] };
}

export class MemoryFile {
  readonly #path: string;
  readonly #place: { fleet: string; address: string };
  /** What the file should hold. */
  #text: string | undefined;
  #isBehind = false;

  constructor(
    runtimeDir: string,
    fleet: string,
    address: TcpAddress,
    private readonly onTrouble: ReportTrouble,
  ) {
    this.#path = join(runtimeDir, 'fleet.json');
    this.#place = { fleet, address: formatAddress(address) };
  }

  load(): Memory {
    const text = this.#read();
    if (text === undefined) return blankMemory(randomId().slice(0, 16));
    let file: (Memory & { version: number; fleet: string; address: string }) | undefined;
    try {
      file = JSON.parse(text);
    } catch {
      // Reported below.
    }
    if (file?.version !== VERSION || !Array.isArray(file.peers)) {
      throw new Error(`${this.#path} is damaged, or from a newer release. Remove it to join the fleet as a new host`);
    }
    if (file.fleet === this.#place.fleet && file.address === this.#place.address) return file;
    // A copy of another host's directory must not take that host's place, and what it holds cannot be trusted.
    return { ...blankMemory(randomId().slice(0, 16)), ended: true };
  }

  save(memory: Memory): void {
    this.#text = JSON.stringify({ version: VERSION, ...this.#place, ...memory });
    this.#write(this.#text);
  }

  /** Writes the file again if the last write failed, or if the file was removed. Call it at least once a second. */
  mend(): void {
    if (this.#text === undefined || (!this.#isBehind && fs.existsSync(this.#path))) return;
    if (!this.#isBehind) this.onTrouble('runtime_dir', `${this.#path} was removed, and is written again from memory`);
    this.#write(this.#text);
  }

  #write(text: string): void {
    try {
      replaceFile(this.#path, text);
      this.#isBehind = false;
    } catch (error) {
      this.#isBehind = true;
      const kind = TROUBLES[codeOf(error) ?? ''] ?? 'disk';
      this.onTrouble(kind, `cannot write ${this.#path}, and will keep trying: ${messageOf(error)}`);
    }
  }

  /** A host that took an unreadable file for an absent one would join as a new host, with the old one's sessions. */
  #read(): string | undefined {
    try {
      return fs.readFileSync(this.#path, 'utf8');
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return undefined;
      throw new Error(`cannot read ${this.#path}, which says which host of the fleet this is: ${messageOf(error)}`);
    }
  }
}
