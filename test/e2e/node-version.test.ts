import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { BIN, ROOT } from '../support/site.js';
import { newSite } from '../support/sites.js';

const needed = JSON.parse(fs.readFileSync(`${ROOT}/package.json`, 'utf8')).engines.node.slice(2);

test.each([
  ['18.20.5', false],
  ['20.9.0', false],
  [`${needed}.0`, true],
  ['100.0.0', true],
])('on Node %s, whether the program is loaded is %s', (version, loads) => {
  const { dir } = newSite();
  fs.cpSync(BIN, `${dir}/bin/session-gateway.js`);
  fs.cpSync(`${ROOT}/package.json`, `${dir}/package.json`);
  // An old Node cannot parse the real program, so this stand-in cannot be parsed either.
  fs.mkdirSync(`${dir}/dist/cli`, { recursive: true });
  fs.writeFileSync(`${dir}/dist/cli/main.js`, 'syntax that it does not know');
  fs.writeFileSync(`${dir}/pose.cjs`, `Object.defineProperty(process.versions, 'node', { value: '${version}' });`);
  const args = ['--require', `${dir}/pose.cjs`, `${dir}/bin/session-gateway.js`, 'status'];
  const { status, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  const refusal = `error: session-gateway needs Node ${needed} or newer, and ${process.execPath} is ${version}.\n`;
  expect([status, stderr]).toEqual([1, loads ? expect.stringContaining('SyntaxError') : refusal]);
});
