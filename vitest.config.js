import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/support/setup.js',
    reporters: ['default', './test/support/no-skips.js'],
    testTimeout: 90_000,
    hookTimeout: 90_000,
    // Most of a test's time goes to waiting for processes.
    maxWorkers: 3,
    expect: { poll: { timeout: 20_000, interval: 20 } },
  },
});
