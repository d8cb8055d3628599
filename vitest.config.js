import { defineConfig } from 'vitest/config';

const shared = { testTimeout: 90_000, hookTimeout: 90_000, expect: { poll: { timeout: 20_000, interval: 50 } } };

export default defineConfig({
  test: {
    globalSetup: 'test/support/setup.js',
    reporters: ['default', './test/support/no-skips.js'],
    // Much of a test's time goes to waiting for processes.
    maxWorkers: 4,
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
