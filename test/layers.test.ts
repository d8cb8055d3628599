import fs from 'node:fs';
import { expect, test } from 'vitest';
import { ROOT } from './support/site.js';

/** A folder may import these, and whatever they may import. */
const IMPORTS = {
  system: [],
  sessions: [],
  proxy: [],
  rules: ['sessions'],
  config: ['rules', 'system'],
  owners: ['sessions', 'system'],
  workers: ['sessions', 'system'],
  front: ['rules', 'owners', 'proxy'],
  fleet: ['owners', 'proxy'],
  admin: ['owners', 'workers'],
  gateway: ['config', 'front', 'fleet', 'admin'],
  cli: ['gateway'],
};
const allowed = (folder) => IMPORTS[folder].flatMap((direct) => [direct, ...allowed(direct)]);

test('imports go one way', () => {
  const files = fs.readdirSync(`${ROOT}/src`, { recursive: true }).filter((file) => /\/.*\.ts$/.test(file));
  const wrong = files.flatMap((file) => {
    const imported = [...fs.readFileSync(`${ROOT}/src/${file}`, 'utf8').matchAll(/from '(?:\.\.\/)+([\w-]+)\//g)].map(
      (match) => match[1],
    );
    return imported
      .filter((folder) => !allowed(file.split('/')[0]).includes(folder))
      .map((folder) => `${file} imports ${folder}`);
  });
  expect(files.length).toBeGreaterThan(50);
  expect(wrong).toEqual([]);
});
