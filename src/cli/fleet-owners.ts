// Lists the sessions of the whole fleet, by having the running gateway ask the other hosts.
import { ask } from '../admin/control.js';
import { hashId, isHashStart } from '../sessions/ids.js';
import { note } from './output.js';
import type { Listed, SessionList } from './owner-rows.js';
import { Spool } from './spool.js';

const DIGITS = [...'0123456789abcdef'];

/** Gives a function that asks every host for records. A host that does not answer is warned of only once. */
function createSurvey(runtimeDir: string): (topic: string) => Promise<Listed[]> {
  const warned = new Set<string>();
  const warn = (warning: string) => warned.has(warning) || (warned.add(warning) && note(warning));
  return async (topic) => {
    const reports = await ask<{ host: string; report: Listed[] }[]>(runtimeDir, { command: 'survey', topic }, warn);
    return reports.flatMap(({ host, report }) => report.map((record) => ({ ...record, host })));
  };
}

/** Takes an ID, or the start of an ID's hash. */
export async function fleetOwner(runtimeDir: string, id: string): Promise<Listed[]> {
  const survey = createSurvey(runtimeDir);
  const exact = await survey(`owner ${hashId(id)}`);
  return exact.length === 0 && isHashStart(id) ? survey(`owner ${id}`) : exact;
}

export async function fleetSessions(runtimeDir: string): Promise<SessionList> {
  const survey = createSurvey(runtimeDir);
  const records = new Spool<Listed>();
  // The list comes in pages, so that no host stops serving to list a million sessions. Several pages are asked for at
  // once, so that the waits for a silent host overlap.
  for (const first of DIGITS) {
    const pages = await Promise.all(DIGITS.map((second) => survey(`owners ${first}${second}`)));
    for (const record of pages.flat()) records.add(Date.parse(record.acquired_at), record);
  }
  return { each: () => records.sorted(), close: () => records.close() };
}
