import { join } from 'node:path';
import { watch } from 'chokidar';
import type { Location } from '../config/locate.js';
import { readOwners } from '../owners/listing.js';
import { OWNERS_DIR } from '../owners/store.js';
import { sleep, until } from '../system/wait.js';
import { print, printJson, table } from './output.js';
import { HEADINGS, type Listed, row, withWorkers } from './owner-rows.js';

const RESCAN_MS = 1000;
const COLUMN_WIDTHS = [36, 10, 8, 4, 0];

/** Prints each session, and then each change. An event only hastens the next scan, since events can be dropped. */
export async function watchOwners(
  location: Location,
  wanted: (record: Listed) => boolean,
  json: boolean,
): Promise<never> {
  const directory = location.socketDir ?? location.runtimeDir;
  let stirred = false;
  watch(join(directory, OWNERS_DIR), { ignoreInitial: true, depth: 0 })
    .on('error', () => {})
    .on('all', () => {
      stirred = true;
    });
  const line = (cells: string[]) =>
    print(table([cells.map((cell, column) => cell.padEnd(COLUMN_WIDTHS[column] ?? 0))]));
  const report = (record: Parameters<typeof row>[0]) => (json ? printJson(record, true) : line(row(record)));
  if (!json) line(HEADINGS);
  let shown = new Map<string, Listed>();
  for (;;) {
    const startedAtMs = performance.now();
    const next = new Map<string, Listed>();
    stirred = false;
    for (const record of withWorkers(location, readOwners(directory, { onBroken: () => {} }))) {
      const before = shown.get(record.hash);
      shown.delete(record.hash);
      const changed = before?.state !== record.state || before.owner !== record.owner;
      if (changed && (before || wanted(record))) report(record);
      if (wanted(record)) next.set(record.hash, record);
    }
    for (const record of shown.values()) report({ ...record, state: 'released', cause: null });
    shown = next;
    // However large the directory, scanning takes a fifth of a core at most.
    await sleep((performance.now() - startedAtMs) * 4);
    await until(() => stirred, RESCAN_MS);
  }
}
