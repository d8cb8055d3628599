// Sessions of the whole fleet, which the running gateway asks its peers for.
import { ask } from '../admin/control.js';
import { hashId, isHashStart } from '../sessions/ids.js';
import { note } from './output.js';
import type { Listed, Sessions } from './owner-rows.js';
import { Spool } from './spool.js';

const DIGITS = [...'0123456789abcdef'];

/** Asks every host about a topic, and warns once of each host that does not answer. */
function surveyor(runtimeDir: string): (topic: string) => Promise<Listed[]> {
  const warned = new Set<string>();
  const warn = (warning: string) => warned.has(warning) || (warned.add(warning) && note(warning));
  return async (topic) => {
    const reports = await ask<{ host: string; report: Listed[] }[]>(runtimeDir, { command: 'survey', topic }, warn);
    return reports.flatMap(({ host, report }) => report.map((record) => ({ ...record, host })));
  };
}

/** Takes an ID, or the start of an ID's hash. */
export async function fleetOwner(runtimeDir: string, id: string): Promise<Listed[]> {
  const survey = surveyor(runtimeDir);
  const exact = await survey(`owner ${hashId(id)}`);
  return exact.length === 0 && isHashStart(id) ? survey(`owner ${id}`) : exact;
}

export async function fleetSessions(runtimeDir: string): Promise<Sessions> {
  const survey = surveyor(runtimeDir);
  const records = new Spool<Listed>();
  // In pages, so that no host stops serving to list a million sessions, and several at once, in case one is silent.
  for (const first of DIGITS) {
    const pages = await Promise.all(DIGITS.map((second) => survey(`owners ${first}${second}`)));
    for (const record of pages.flat()) records.add(Date.parse(record.acquired_at), record);
  }
  return { each: () => records.sorted(), close: () => records.close() };
}
