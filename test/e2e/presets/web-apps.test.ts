// Real Streamlit, Shiny, NiceGUI and Gradio, run with the manual's commands and used through Chromium.
import fs from 'node:fs';
import { dirname } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { sharedBrowser } from '../../support/browser.js';
import { example } from '../../support/recipes.js';
import { FIXTURES } from '../../support/site.js';
import { newSite } from '../../support/sites.js';

const newPage = sharedBrowser();
const TIMEOUT_MS = 240_000;
const NO_TELEMETRY = {
  STREAMLIT_BROWSER_GATHER_USAGE_STATS: 'false',
  GRADIO_ANALYTICS_ENABLED: 'False',
  HF_HUB_DISABLE_TELEMETRY: '1',
};

/** Runs the manual's command on two workers. With `preset`, that preset takes the place of the manual's. */
async function startApp(name, preset = undefined) {
  const site = newSite({ workers: { command: undefined } });
  const python = name === 'Gradio' ? process.env.GRADIO_PYTHON : process.env.APPS_PYTHON;
  const ownFiles = { HOME: site.dir, TMPDIR: site.dir };
  Object.assign(site.env, NO_TELEMETRY, ownFiles, { PATH: `${dirname(python)}:${site.env.PATH}` });
  fs.copyFileSync(`${FIXTURES}/apps/${name.toLowerCase()}_app.py`, `${site.dir}/app.py`);
  const command = example('web-apps', name).trim().replace('--workers 4', '--workers 2 --listen 0');
  const words = (preset ? command.replace(/--preset \S+/, `--preset ${preset}`) : command).split(/[\s\\]+/);
  return site.start(words.slice(2));
}

/** One person with a browser of their own. */
async function newUser(site, name) {
  const page = await newPage();
  page.setDefaultTimeout(30_000);
  const failures = [];
  page.on('response', (reply) => reply.status() >= 400 && failures.push(new URL(reply.url()).pathname));
  const shows = (pattern) => page.getByText(pattern).first().innerText();
  return {
    page,
    failures,
    /** Gives the worker that serves the page. */
    async open() {
      await page.goto(site.url);
      if (name === 'Gradio') {
        await page.getByLabel('username').fill('visitor');
        await page.getByLabel('password').fill('open sesame');
        await page.getByRole('button', { name: 'Login' }).click();
      }
      return this.workerAt(0);
    },
    workerAt: async (count) => (await shows(new RegExp(`count ${count} on \\w{32}`))).trim().slice(-32),
    async add(count) {
      await page.getByRole('button', { name: 'Add', exact: true }).click();
      return this.workerAt(count);
    },
    async upload(content) {
      await page
        .locator('input[type=file]')
        .setInputFiles({ name: 'a.txt', mimeType: 'text/plain', buffer: Buffer.from(content) });
    },
    uploaded: () => shows(/^uploaded \w+/),
    async download() {
      const started = page.waitForEvent('download');
      await page.getByText('Save', { exact: true }).click();
      return text(await (await started).createReadStream());
    },
  };
}

describe.each(['Streamlit', 'Shiny', 'NiceGUI', 'Gradio'])('%s', (name) => {
  test(
    'keeps its state, uses an upload, serves a download, and goes on from a fresh page after a kill',
    async () => {
      const site = await startApp(name);
      const users = [await newUser(site, name), await newUser(site, name)];
      const workers = [];
      for (const user of users) workers.push(await user.open());
      expect(workers[0]).not.toBe(workers[1]);
      for (const [index, user] of users.entries()) {
        expect([await user.add(1), await user.add(2)]).toEqual([workers[index], workers[index]]);
        await user.upload(`file${index}`);
        expect((await user.uploaded()).trim()).toBe(`uploaded file${index}`);
        expect(await user.download()).toBe(`saved 2 on ${workers[index]}`);
      }
      expect((await site.status()).warnings).toEqual([]);

      const [victim, bystander] = users;
      await site.killWorker(workers[0]);
      await expect.poll(async () => (await site.status()).recent_losses).not.toEqual([]);
      // Streamlit reconnects by itself, and NiceGUI reloads by itself.
      if (name === 'Streamlit') await expect.poll(async () => (await site.status()).sessions.unseeded).toBe(1);
      else await (name === 'NiceGUI' ? victim.workerAt(0) : victim.open());
      const next = await victim.add(1);
      expect([next === workers[0], await bystander.add(3)]).toEqual([false, workers[1]]);
      await victim.upload('again');
      expect((await victim.uploaded()).trim()).toBe('uploaded again');
      expect(await victim.download()).toBe(`saved 1 on ${next}`);
    },
    TIMEOUT_MS,
  );
});

test.each([
  ['Streamlit', 'upload_file'],
  ['Shiny', '/upload/'],
])(
  "control: without the cookie, %s's uploads fail, and the gateway names the preset",
  async (name, uploadPath) => {
    const site = await startApp(name, 'header');
    const user = await newUser(site, name);
    await user.open();
    // The worker with the page's WebSocket is the busiest, so the upload goes to another.
    await user.upload('lost');
    await expect.poll(() => user.failures.join()).toContain(uploadPath);
    const preset = name.toLowerCase();
    expect((await site.status()).warnings).toContainEqual(expect.stringContaining(`Try sessions.preset: ${preset}`));
    expect((await site.cli('suggest', '--json')).json().sessions).toEqual({ preset });
  },
  TIMEOUT_MS,
);
