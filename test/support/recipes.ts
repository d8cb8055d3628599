// The manual's own commands and rules, so that what it shows is what is tested.
import fs from 'node:fs';
import { parse } from 'yaml';
import { FIXTURES, ROOT } from './site.js';
import { newSite } from './sites.js';

export function example(page, heading) {
  const text = fs.readFileSync(`${ROOT}/docs/${page}.md`, 'utf8');
  return /```\w+\n(.*?)```/s.exec(text.split(`# ${heading}\n`)[1])[1];
}

export const exampleConfig = (page, heading) => parse(example(page, heading));

/** Runs a recipe's command line on a fixture's app. */
export function runRecipe(site, heading, app, flags = [], python = process.env.PYTHON, page = 'recipes') {
  const [own, command] = example(page, heading).trim().replace('session-gateway run ', '').split(' -- ');
  const words = command.replace('app:app', `${app}:app --log-level warning`).split(' ');
  site.env.PYTHONPATH = FIXTURES;
  return site.start([...own.split(' '), '--listen', '0', ...flags, '--', python, '-m', ...words]);
}

export const startRecipe = (heading, app, config) => runRecipe(newSite(config), heading, app);
