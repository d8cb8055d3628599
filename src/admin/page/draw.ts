// Builds the page's tables and plots. Whatever comes from the gateway goes in as text, never as markup.

export type Cell = Node | string;

const PLOT = { left: 42, right: 238, top: 10, bottom: 74, labels: 93 };

export function byId(id: string): HTMLElement {
  return document.getElementById(id) as HTMLElement;
}

export function element(tag: string, attributes: Record<string, string | number>, ...children: Cell[]): Element {
  const isDrawing = ['line', 'text', 'polyline'].includes(tag);
  const node = isDrawing ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * Gives a node these children, and leaves alone those that it has already, so that selected text stays selected. Two
 * elements count as the same if their tags and attributes are.
 */
export function update(parent: Node, ...children: Cell[]): void {
  const old = Array.from(parent.childNodes);
  for (const child of children) {
    const node = typeof child === 'string' ? new Text(child) : child;
    const shell = node.cloneNode();
    const index = old.findIndex((each) => each.cloneNode().isEqualNode(shell));
    for (const skipped of old.splice(0, index)) skipped.remove();
    const same = index < 0 ? undefined : old.shift();
    if (same) update(same, ...Array.from(node.childNodes));
    else parent.insertBefore(node, old[0] ?? null);
  }
  for (const rest of old) rest.remove();
}

/** A row's key says what the row is about, so that the row stays as it is when others come and go. */
export function fillTable(id: string, rows: [key: string, ...cells: Cell[]][]): void {
  const body = byId(id);
  const head = body.previousElementSibling as HTMLElement;
  const labels = Array.from(head.querySelectorAll('th'), (heading) => heading.textContent ?? '');
  const filled = rows.map(([key, ...cells]) =>
    element(
      'tr',
      { 'data-key': key },
      ...cells.map((cell, index) => element('td', { 'data-label': labels[index] ?? '' }, cell)),
    ),
  );
  head.hidden = rows.length === 0;
  update(body, ...(rows.length > 0 ? filled : [element('tr', {}, element('td', { class: 'quiet' }, 'None'))]));
}

export function plot(id: string, times: number[], lines: number[][]): void {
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
    element('text', { x: PLOT.left, y: PLOT.labels }, `${Math.round(spanMs / 1000)} s ago`),
    element('text', { x: PLOT.right, y: PLOT.labels, 'text-anchor': 'end' }, 'now'),
    ...lines.map((values) =>
      element('polyline', { points: values.map((value, index) => `${x(times[index] ?? now)},${y(value)}`).join(' ') }),
    ),
  );
}
