import fs from 'node:fs';
import { expect } from 'vitest';
import { loadBuild } from './simulator.js';
import { ROOT } from './site.js';
import { newSite } from './sites.js';

/** A copy of the build, with one piece of one file replaced. */
export function buildWithFault(file, right, wrong) {
  const dist = `${newSite().dir}/dist`;
  fs.cpSync(`${ROOT}/dist`, dist, { recursive: true });
  fs.writeFileSync(`${dist}/package.json`, '{"type": "module"}');
  const source = fs.readFileSync(`${dist}/${file}`, 'utf8');
  expect(source).toContain(right);
  fs.writeFileSync(`${dist}/${file}`, source.replace(right, wrong));
  return loadBuild(dist);
}
