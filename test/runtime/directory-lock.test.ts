import fs from 'node:fs';
import { expect, test } from 'vitest';
import { lockDirectory } from '../../src/runtime/directory-lock.js';
import { disown } from '../../src/workers/started/processes.js';
import { newSite } from '../support/sites.js';

test('clearing up after a gateway does not bring back a runtime directory that was removed meanwhile', () => {
  const { runtimeDir } = newSite();
  expect(() => lockDirectory(runtimeDir)).toThrow('ENOENT');
  expect(() => disown(runtimeDir, [{ id: 'a'.repeat(32) }])).toThrow('ENOENT');
  expect(fs.existsSync(runtimeDir)).toBe(false);
});
