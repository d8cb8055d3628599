// The manual's own commands and rules, so that what it shows is what is tested.
import fs from 'node:fs';
import { dirname } from 'node:path';
import { parse } from 'yaml';
import { FIXTURES, ROOT } from './site.js';
import { newSite } from './sites.js';

/** The first block of shell or YAML under a heading. */
export function example(page, heading) {
  const text = fs.readFileSync(`${ROOT}/docs/${page}.md`, 'utf8');
  return /```(?:sh|yaml)\n(.*?)```/s.exec(text.split(`# ${heading}\n`)[1])[1];
}

export const exampleConfig = (page, heading) => parse(example(page, heading));

/** Runs a recipe's command line on a fixture's app. A `--workers` among the flags takes the place of the recipe's. */
export function runRecipe(site, heading, app, flags = [], python = process.env.PYTHON, page = 'recipes') {
  const line = example(page, heading).trim().replace('session-gateway run ', '').replace('app:app', `${app}:app`);
  const [own, command] = (flags.includes('--workers') ? line.replace(/ ?--workers \d+/, '') : line).split(' -- ');
  const words = command ? [python, '-m', ...command.split(' ')] : [];
  Object.assign(site.env, { PYTHONPATH: FIXTURES, VIRTUAL_ENV: dirname(dirname(python)) });
  return site.start([...own.split(' '), '--listen', '0', ...flags, '--', ...words, '--log-level', 'warning']);
}

export const startRecipe = (heading, app, config) => runRecipe(newSite(config), heading, app);
