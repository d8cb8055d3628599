// Sessions of the whole fleet, which the running gateway asks its peers for.
import { ask } from '../admin/control.js';
import { hashId, isHashStart } from '../sessions/ids.js';
import { note } from './output.js';
import type { Listed } from './owner-rows.js';

export async function fleetOwners(runtimeDir: string, id: string | undefined): Promise<Listed[]> {
  const warned = new Set<string>();
  const survey = async (topic: string) => {
    const warn = (warning: string) => warned.has(warning) || (warned.add(warning) && note(warning));
    const reports = await ask<{ host: string; report: Listed[] }[]>(runtimeDir, { command: 'survey', topic }, warn);
    return reports.flatMap(({ host, report }) => report.map((record) => ({ ...record, host })));
  };
  if (id !== undefined) {
    const exact = await survey(`owner ${hashId(id)}`);
    return exact.length === 0 && isHashStart(id) ? survey(`owner ${id}`) : exact;
  }
  // In pages, so that no host stops serving to list a million sessions, and several at once, in case one is silent.
  const pages: Listed[][] = [];
  for (const first of '0123456789abcdef') {
    pages.push(...(await Promise.all([...'0123456789abcdef'].map((second) => survey(`owners ${first}${second}`)))));
  }
  return pages.flat().sort((a, b) => Date.parse(a.acquired_at) - Date.parse(b.acquired_at));
}
