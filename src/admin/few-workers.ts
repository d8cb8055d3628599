// Where each session has a worker of its own there may be a thousand. People get a sentence and a few rows.
import { mebibytes, plural } from '../system/text.js';
import type { Status, WorkerStatus } from './status.js';

const MAX_ROWS = 12;

export function fewWorkers({ workers, per_session, importer }: Status): {
  rows: WorkerStatus[];
  summary: string | null;
} {
  if (!per_session) return { rows: workers, summary: null };
  const count = (wanted: WorkerStatus['use']) => workers.filter(({ use }) => use === wanted).length;
  const measured = workers.flatMap(({ pss_bytes }) => pss_bytes ?? []);
  const bytes = (measured.reduce((sum, each) => sum + each, 0) * workers.length) / measured.length;
  const memory = bytes ? `, in about ${mebibytes(bytes + (importer?.pss_bytes ?? 0))}` : '';
  const interest = ({ use, in_flight }: WorkerStatus) => (use === 'shared' ? Infinity : in_flight);
  const rows = workers.toSorted((a, b) => interest(b) - interest(a)).slice(0, MAX_ROWS);
  const rest =
    workers.length > rows.length ? ` The table leaves out ${plural(workers.length - rows.length, 'worker')}.` : '';
  const summary = `A worker for each session: ${count('taken')} of ${per_session.max} taken, ${count('unused')} unused and ${count('shared')} shared${memory}.${rest}`;
  return { rows, summary };
}
