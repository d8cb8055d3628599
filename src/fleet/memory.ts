// What a host remembers of its fleet from one run to the next, since the store may have forgotten it.
import { join } from 'node:path';
import { randomId } from '../sessions/ids.js';
import { formatAddress, type TcpAddress } from '../sessions/worker.js';
import { readIfPresent, replaceFile } from '../system/files.js';
import type { KnownHost } from './store.js';

const VERSION = 1;

export interface RememberedPeer extends KnownHost {
  /** This host has asked the store to end its lease, and has not heard the result. */
  readonly accused: boolean;
  /** An epoch that has been told of every lease that this peer has ended. */
  readonly vouchedEpoch: string | undefined;
}

export interface Memory {
  readonly id: string;
  readonly life: number;
  /** Its lease has ended, and its sessions may not all have been marked lost yet. */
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

  constructor(runtimeDir: string, fleet: string, address: TcpAddress) {
    this.#path = join(runtimeDir, 'fleet.json');
    this.#place = { fleet, address: formatAddress(address) };
  }

  load(): Memory {
    const text = readIfPresent(this.#path);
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
    replaceFile(this.#path, JSON.stringify({ version: VERSION, ...this.#place, ...memory }));
  }
}
