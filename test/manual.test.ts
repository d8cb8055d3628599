import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { loadConfig } from '../src/config/load.js';
import { CAUSE_TEXT } from '../src/sessions/refusals.js';
import { ROOT } from './support/site.js';
import { newSite } from './support/sites.js';

const PAGES = ['README.md', 'CONTRIBUTING.md', ...fs.readdirSync(`${ROOT}/docs`).map((name) => `docs/${name}`)].filter(
  (name) => name.endsWith('.md'),
);
const read = (page) => fs.readFileSync(join(ROOT, page), 'utf8');
const anchorsOf = (page) =>
  read(page)
    .match(/^#+ .*/gm)
    .map((line) =>
      line
        .toLowerCase()
        .replace(/^#+ |[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );

test('every link in the manual leads somewhere', () => {
  const links = PAGES.flatMap((page) =>
    [...read(page).matchAll(/\]\(([^)#]*)#?([^)]*)\)/g)].map(([, file, anchor]) => [
      file ? join(dirname(page), file) : page,
      anchor,
    ]),
  );
  expect(links.length).toBeGreaterThan(20);
  expect(
    links.filter(([file, anchor]) => !fs.existsSync(join(ROOT, file)) || (anchor && !anchorsOf(file).includes(anchor))),
  ).toEqual([]);
});

test("every example of the gateway's file is valid, and draws no warning", () => {
  const { file } = newSite();
  const examples = PAGES.flatMap((page) =>
    [...read(page).matchAll(/```yaml\n((?:sessions|workers|fleet):.*?)```/gs)].map(([, text]) => text),
  );
  expect(examples.length).toBeGreaterThan(8);
  for (const text of examples) {
    fs.writeFileSync(file, text.includes('workers:') ? text : `${text}workers: { addresses: [9001] }\n`);
    const { warnings } = loadConfig(file, {}, { FLEET_SECRET: 'x'.repeat(32) });
    expect(
      warnings.filter((warning) => !warning.includes('PATH')),
      text,
    ).toEqual([]);
  }
});

test('the page on operating lists every cause', () => {
  const page = read('docs/operating.md');
  expect(Object.keys(CAUSE_TEXT).filter((cause) => !page.includes(`\`${cause}\``))).toEqual([]);
});
