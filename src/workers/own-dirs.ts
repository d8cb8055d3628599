// Removes workers' private directories. An app may have left many files there, so the gateway does not wait for that.
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { promisify } from 'node:util';
import { codeOf } from '../system/log.js';

const removals = new Set<Promise<unknown>>();

export function removeOwnDir(path: string): void {
  try {
    fs.rmdirSync(path);
    return;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return;
  }
  const remove = () => fs.promises.rm(path, { recursive: true, force: true, maxRetries: 5 });
  // Some tools leave directories that their owner may not write to. What still stays is tried again by the next gateway.
  const removal: Promise<unknown> = remove()
    .catch(() => promisify(execFile)('chmod', ['-R', 'u+rwx', path]).then(remove))
    .catch(() => {})
    .then(() => removals.delete(removal));
  removals.add(removal);
}

export async function ownDirsRemoved(): Promise<void> {
  await Promise.all(removals);
}
