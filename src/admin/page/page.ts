// Runs in the browser. Whatever comes from the gateway goes into the page as text, never as markup.
import type { Found, Overview } from '../status.js';

const PLOT = { left: 44, right: 496, top: 8, bottom: 110 };
let latest: Overview | undefined;

function byId(id: string): HTMLElement {
  return document.getElementById(id) as HTMLElement;
}

function element(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]): Element {
  const isDrawing = ['line', 'text', 'polyline'].includes(tag);
  const node = isDrawing ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

function fillTable(id: string, rows: (Node | string)[][]): void {
  const filled = rows.map((cells) => element('tr', {}, ...cells.map((cell) => element('td', {}, cell))));
  byId(id).replaceChildren(
    ...(rows.length > 0 ? filled : [element('tr', {}, element('td', { class: 'quiet', colspan: 6 }, 'None'))]),
  );
}

function plot(id: string, times: number[], lines: number[][]): void {
  const highest = Math.max(2, ...lines.flat());
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(highest)) - 1);
  const top = Math.ceil(highest / unit) * unit;
  const now = times.at(-1) ?? 0;
  const spanMs = Math.max(10_000, now - (times[0] ?? now));
  const x = (at: number) => PLOT.right - ((now - at) / spanMs) * (PLOT.right - PLOT.left);
  const y = (value: number) => PLOT.bottom - (value / top) * (PLOT.bottom - PLOT.top);
  byId(id).replaceChildren(
    ...[0, top / 2, top].flatMap((value) => [
      element('line', { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
      element(
        'text',
        { x: PLOT.left - 6, y: y(value) + 4, 'text-anchor': 'end' },
        value.toLocaleString('en', { notation: 'compact' }),
      ),
    ]),
    element('text', { x: PLOT.left, y: 126 }, `${Math.round(spanMs / 1000)} s ago`),
    element('text', { x: PLOT.right, y: 126, 'text-anchor': 'end' }, 'now'),
    ...lines.map((values) =>
      element('polyline', { points: values.map((value, index) => `${x(times[index] ?? now)},${y(value)}`).join(' ') }),
    ),
  );
}

function showState(state: string): void {
  byId('state').textContent = state;
  byId('state').dataset.state = state;
}

function showFleet({ fleet }: Overview): void {
  byId('fleet').hidden = fleet === null;
  if (!fleet) return;
  byId('store').textContent = `${fleet.name} · store ${fleet.store}`;
  fillTable(
    'hosts',
    fleet.hosts.map(({ id, address, state, sessions, workers, name }) => [
      id === fleet.host ? `${address} (this one)` : address,
      element('span', { class: 'state', 'data-state': state }, state),
      String(sessions),
      String(workers),
      name,
    ]),
  );
}

function showRecovery({ recovery }: Overview): void {
  byId('recovery').hidden = recovery === null;
  if (!recovery) return;
  const { mode, recovered, moved, rebuilding, total_ms, longest_ms, journal_bytes, unrecoverable } = recovery;
  const failures = Object.entries(recovery.failed).flatMap(([cause, count]) => (count > 0 ? `${count} ${cause}` : []));
  const times = [total_ms / Math.max(1, recovered + moved), longest_ms].map((ms) => `${Math.round(ms)} ms`);
  byId('journals').textContent =
    `${mode} · ${Math.ceil(journal_bytes / 1024).toLocaleString()} KiB of journals · ${unrecoverable} went on without one`;
  fillTable('rebuilds', [[...[recovered, moved, rebuilding].map(String), ...times, failures.join(', ') || '0']]);
}

function show(overview: Overview): void {
  const { samples, workers, max_sessions: cap, causes } = overview;
  const rates = samples.slice(1).map(({ at, requests }, index) => {
    const before = samples[index] ?? { at, requests };
    return ((requests - before.requests) * 1000) / Math.max(1, at - before.at);
  });
  const times = samples.map(({ at }) => at);
  showState(overview.ready ? 'ready' : 'not ready');
  byId('summary').textContent =
    `${overview.listen} · preset ${overview.preset} · since ${new Date(overview.started_at).toLocaleString()}`;
  showFleet(overview);
  showRecovery(overview);
  byId('trouble').hidden = overview.troubles.length === 0;
  byId('troubles').textContent = overview.troubles
    .map(({ kind, cause, since }) => `${kind}, since ${new Date(since).toLocaleString()}: ${cause}`)
    .join('\n');
  byId('warning').hidden = overview.warnings.length === 0;
  byId('warnings').textContent = overview.warnings.join('\n\n');
  byId('boot').hidden = overview.boot_error === null;
  byId('boot-error').textContent = overview.boot_error;
  byId('open').textContent = overview.sessions.open.toLocaleString();
  byId('queued').textContent = `${overview.queued.toLocaleString()} queued`;
  byId('rate').textContent = Math.round(rates.at(-1) ?? 0).toLocaleString();
  plot('sessions-plot', times, [samples.map(({ open }) => open), samples.map(({ queued }) => queued)]);
  plot('requests-plot', times.slice(1), [rates]);
  fillTable(
    'workers',
    workers.map(({ name, state, sessions, in_flight, pid, id }) => [
      name,
      element('span', { class: 'state', 'data-state': state }, state),
      cap === null
        ? String(sessions)
        : element('span', {}, `${sessions} of ${cap}`, element('meter', { value: sessions, max: cap })),
      String(in_flight),
      String(pid ?? '–'),
      element('code', {}, id),
    ]),
  );
  fillTable(
    'losses',
    overview.recent_losses
      .slice(0, 10)
      .map(({ at, count, worker, cause, session }) => [
        new Date(at).toLocaleString(),
        String(count),
        worker,
        `${cause}: ${causes[cause]}`,
        element('code', {}, session),
      ]),
  );
}

/** The page's own address can hold the token as a password, and fetch refuses an address that does. */
async function get<Result>(path: string): Promise<Result> {
  const reply = await fetch(new URL(path, location.origin + location.pathname), {
    signal: AbortSignal.timeout(10_000),
  });
  return reply.json();
}

async function search(id: string): Promise<string> {
  const found = await get<Found | null>(`owner?${new URLSearchParams({ id })}`);
  if (!found) return 'No session has this ID, or a hash that starts so.';
  const worker = latest?.workers.find((each) => each.id === found.owner)?.name ?? 'a worker that is gone';
  const cause = found.cause ? ` Cause: ${latest?.causes[found.cause]}.` : '';
  return `Session ${found.session} is ${found.state}, on ${worker} (${found.owner}), acquired ${new Date(found.acquired_at).toLocaleString()}.${cause}`;
}

byId('search').addEventListener('submit', async (event) => {
  event.preventDefault();
  byId('found').textContent = await search((byId('id') as HTMLInputElement).value).catch(
    () => 'The gateway did not answer.',
  );
});

for (;;) {
  try {
    latest = await get<Overview>('status');
    show(latest);
  } catch {
    showState('unreachable');
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
