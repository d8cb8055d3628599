// npm run bench:chaos [-- KILLS]
import { python } from '../scripts/tools.js';
import { Site } from '../test/support/site.js';
import { chaos, startGateway, startHaproxy } from './chaos-run.js';

process.env.PYTHON = python();
const kills = Number(process.argv[2] ?? 102);
const rows = {};
for (const [name, start] of Object.entries({ 'session-gateway': startGateway, HAProxy: startHaproxy })) {
  const site = new Site();
  try {
    const { episodes, right, masked, failed, wrong, unexplained, examples } = await chaos(await start(site), { kills });
    rows[name] = { kills, episodes, right, 'reported lost': masked + failed, 'silently wrong': wrong };
    console.error(name, rows[name]);
    if (start !== startGateway) continue;
    rows[name]['lost without cause'] = unexplained;
    if (unexplained > 0) console.dir(examples, { depth: 4 });
    if (wrong + unexplained > 0) process.exitCode = 1;
  } finally {
    await site.dispose();
  }
}
console.table(rows);
