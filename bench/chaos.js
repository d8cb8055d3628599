// npm run bench:chaos [-- KILLS [ROW]]
import { python } from '../scripts/tools.js';
import { Site } from '../test/support/site.js';
import { chaos, startGateway, startHaproxy } from './chaos-run.js';

process.env.PYTHON = await python();
const kills = Number(process.argv[2] ?? 102);
const rows = {};
const TARGETS = {
  'with --recover': (site) => startGateway(site, 'replay'),
  'session-gateway': startGateway,
  HAProxy: startHaproxy,
};
for (const [name, start] of Object.entries(TARGETS).filter(([name]) => name.includes(process.argv[3] ?? ''))) {
  const site = new Site();
  try {
    const { episodes, right, masked, failed, wrong, unexplained, examples, lost } = await chaos(await start(site), {
      kills,
    });
    rows[name] = { kills, episodes, right, 'reported lost': masked + failed, 'silently wrong': wrong };
    console.error(name, rows[name]);
    if (start === startHaproxy) continue;
    if (start !== startGateway) {
      for (const { refusals } of lost.slice(0, 20)) console.error('lost:', refusals[0]?.text);
      if (wrong > 0 || lost.length * 1000 >= episodes) process.exitCode = 1;
      continue;
    }
    rows[name]['lost without cause'] = unexplained;
    if (unexplained > 0) console.dir(examples, { depth: 4 });
    if (wrong + unexplained > 0) process.exitCode = 1;
  } finally {
    await site.dispose();
  }
}
console.table(rows);
