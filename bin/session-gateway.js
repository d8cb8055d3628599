#!/usr/bin/env node
// An old Node must get as far as the message below. So this file has no syntax newer than Node 12's, such as a top-level
// await, and it loads the rest of the program only after the check.
import fs from 'node:fs';

const { engines } = JSON.parse(fs.readFileSync(new URL('../package.json', import.meta.url), 'utf8'));
const needed = engines.node.replace('>=', '');
const rank = (version) =>
  version.split('.').reduce((sum, part, index) => sum + Number.parseInt(part, 10) / 1000 ** index, 0);

if (rank(process.versions.node) < rank(needed)) {
  console.error(
    `error: session-gateway needs Node ${needed} or newer, and ${process.execPath} is ${process.versions.node}.`,
  );
  process.exitCode = 1;
} else {
  // A command that runs out of work before it has returned has not succeeded.
  const fail = () => {
    process.exitCode = 1;
  };
  process.once('beforeExit', fail);
  import('../dist/cli/main.js')
    .then(({ main }) => main(process.argv.slice(2)))
    .then((code) => {
      process.off('beforeExit', fail);
      process.exitCode = code;
    });
}
