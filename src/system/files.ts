import fs from 'node:fs';

/** A reader, or the next run after a crash, finds the old contents or the new. */
export function replaceFile(path: string, text: string): void {
  const scratch = `${path}.tmp`;
  try {
    fs.writeFileSync(scratch, text, { mode: 0o600 });
    fs.renameSync(scratch, path);
  } catch (error) {
    fs.rmSync(scratch, { force: true });
    throw error;
  }
}

export function readIfPresent(path: string): string | undefined {
  try {
    return fs.readFileSync(path, 'utf8');
  } catch {
    return undefined;
  }
}
