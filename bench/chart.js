const WIDTH = 760;
const LABEL = 170;
const ROW = 17;

/** An SVG with a group of bars for each load: CPU as a multiple of HAProxy's. */
export function chart(costs) {
  const ratios = Object.values(costs).flatMap((group) => Object.values(group).map((cost) => cost / group.HAProxy));
  const unit = (WIDTH - LABEL - 60) / Math.max(...ratios);
  const lines = [
    `<text x="10" y="22" font-size="14" font-weight="bold">CPU as a multiple of HAProxy's; shorter is better</text>`,
  ];
  let y = 30;
  for (const [load, group] of Object.entries(costs)) {
    y += ROW + 8;
    lines.push(`<text x="10" y="${y}" font-weight="bold">${load}</text>`);
    for (const [name, cost] of Object.entries(group)) {
      const ratio = cost / group.HAProxy;
      const color = name === 'session-gateway' ? '#2463c9' : name.includes(':') ? '#9dbbee' : '#a8afba';
      y += ROW;
      lines.push(
        `<text x="${LABEL - 8}" y="${y}" text-anchor="end">${name}</text>`,
        `<rect x="${LABEL}" y="${y - 11}" width="${(ratio * unit).toFixed(1)}" height="13" fill="${color}"/>`,
        `<text x="${(LABEL + ratio * unit + 5).toFixed(1)}" y="${y}">${ratio.toFixed(2)}</text>`,
      );
    }
  }
  const frame = `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + 14}" font-family="sans-serif" font-size="12">`;
  return `${frame}\n<rect width="100%" height="100%" fill="#fff"/>\n${lines.join('\n')}\n</svg>\n`;
}
