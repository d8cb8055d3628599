import { createInterface } from 'node:readline';
import { expect, test } from 'vitest';
import { runRecipe } from '../../support/recipes.js';
import { FIXTURES } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

test("Gradio's client keeps its gr.State, the call API finds its event, and a killed worker is an error", async () => {
  const site = newSite({ workers: { env: { GRADIO_ANALYTICS_ENABLED: 'False', GRADIO_TEMP_DIR: 'gradio' } } });
  await runRecipe(site, 'Gradio', 'gradio_server', ['--workers', '2'], process.env.GRADIO_PYTHON, 'web-apps');
  const env = { ...site.env, GRADIO_TEMP_DIR: `${site.dir}/gradio`, HF_HOME: `${site.dir}/hf` };
  const user = site.spawn([process.env.GRADIO_PYTHON, `${FIXTURES}/gradio_user.py`, site.url], {
    env,
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  const lines = createInterface({ input: user.stdout })[Symbol.asyncIterator]();
  const call = async (client) => user.stdin.write(`${client}\n`) && (await lines.next()).value.split(' ');
  const workers = [];
  for (const count of ['1', '2', '3']) {
    for (const client of [0, 1]) {
      const reply = await call(client);
      workers[client] ??= reply[1];
      expect(reply).toEqual([count, workers[client]]);
    }
  }
  expect(new Set(workers).size).toBe(2);

  for (let turn = 0; turn < 4; turn++) {
    const { json, owner } = await site.send('/gradio_api/call/count', { json: { data: [null] } });
    expect((await site.send(`/gradio_api/call/count/${json.event_id}`)).text).toMatch(
      new RegExp(`event: complete\ndata: .*1 ${owner}`),
    );
    await expect.poll(() => site.owner(json.event_id).state).toBe('ended');
  }

  await site.killWorker(workers[0]);
  await expect.poll(async () => (await site.status()).sessions.lost).toBeGreaterThan(0);
  expect([(await call(0))[0], (await call(1))[0], (await call('new'))[0]]).toEqual(['error', '4', '1']);
}, 240_000);
