import { defineConfig } from 'vitest/config';
import LongFirst from './test/support/long-first.js';

const shared = {
  // These only end a test that hangs. The longest tests take over a minute on a slow machine.
  testTimeout: 180_000,
  hookTimeout: 90_000,
  // Looking takes CPU from the processes that are waited for.
  expect: { poll: { timeout: 20_000, interval: 100 } },
  // Test files share a process, which saves each a second. So a test must undo what it changes in a module or a global.
  isolate: false,
  // No core is idle, so a collection's threads would only wait for each other.
  execArgv: ['--single-threaded-gc'],
  // Built code runs as Node loads it.
  server: { deps: { external: [/\/dist\//] } },
};

export default defineConfig({
  test: {
    globalSetup: 'test/support/setup.js',
    reporters: ['default', './test/support/no-skips.js'],
    // Much of a test's time goes to waiting for processes.
    maxWorkers: 4,
    sequence: { sequencer: LongFirst },
    projects: [
      { test: { ...shared, name: 'fast', include: ['test/**/*.test.ts'] } },
      {
        test: {
          ...shared,
          name: 'general',
          include: ['test/e2e/{proxy,routing,lifecycle,reruns}.test.ts'],
          env: { ENGINE: 'general' },
        },
      },
    ],
  },
});
