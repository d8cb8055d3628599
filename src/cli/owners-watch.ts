import fs from 'node:fs';
import type { Location } from '../config/locate.js';
import { sleep, until } from '../system/wait.js';
import { printLines, table } from './output.js';
import { HEADINGS, type Listed, ownersDir, readSessions, row, spoolKey } from './owner-rows.js';
import { Spool } from './spool.js';

const RESCAN_MS = 1000;
const COLUMN_WIDTHS = [36, 10, 8, 4, 0];

type Change = Parameters<typeof row>[0];

/**
 * Prints each session, and then each change. Changes are found by comparing scans of the directory. The system can drop
 * its events about files, so an event only brings the next scan forward.
 */
export async function watchOwners(
  location: Location,
  wanted: (record: Listed) => boolean,
  json: boolean,
): Promise<never> {
  const line = (cells: string[]) => table([cells.map((cell, column) => cell.padEnd(COLUMN_WIDTHS[column] ?? 0))]);
  const lines = function* (found: Iterable<Change>) {
    for (const change of found) yield json ? JSON.stringify(change) : line(row(change));
  };
  if (!json) await printLines([line(HEADINGS)]);
  let shown = new Spool<Listed>();
  for (;;) {
    const watcher = watchOnce(ownersDir(location));
    const cpuBefore = process.cpuUsage();
    const sessions = readSessions(location, { onBroken: () => {} });
    const next = new Spool<Listed>();
    await printLines(lines(changes(sessions.each(), wanted, shown, next)));
    sessions.close();
    shown.close();
    shown = next;
    // However large the directory, scanning takes a fifth of a core at most.
    const { user, system } = process.cpuUsage(cpuBefore);
    await sleep(((user + system) / 1000) * 4);
    await until(() => watcher.hasChanged, RESCAN_MS);
    watcher.close();
  }
}

/** Yields how the sessions differ from those `shown` by the last scan, and fills `next` for the following scan. */
function* changes(
  records: Iterable<Listed>,
  wanted: (record: Listed) => boolean,
  shown: Spool<Listed>,
  next: Spool<Listed>,
): Generator<Change> {
  const remains = new Uint8Array(shown.size);
  for (const record of records) {
    const key = spoolKey(record.hash);
    const [index, before] = [...shown.find(key)].find(([, { hash }]) => hash === record.hash) ?? [];
    if (index !== undefined) remains[index] = 1;
    const changed = before?.state !== record.state || before.owner !== record.owner;
    if (changed && (before || wanted(record))) yield record;
    if (wanted(record)) next.add(key, record);
  }
  for (const [index, isThere] of remains.entries()) {
    if (!isThere) yield { ...shown.at(index), state: 'released', cause: null };
  }
}

/** Watches a directory until its first change. The cost is the same however many files the directory has. */
function watchOnce(directory: string): { hasChanged: boolean; close(): void } {
  let watcher: fs.FSWatcher | undefined;
  const state = { hasChanged: false, close: () => watcher?.close() };
  try {
    watcher = fs.watch(directory, () => {
      state.hasChanged = true;
      state.close();
    });
    watcher.on('error', state.close);
  } catch {
    // The directory does not exist yet, or the system has no watch to spare. The timed scans find every change.
  }
  return state;
}
