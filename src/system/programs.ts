import fs from 'node:fs';
import { delimiter, resolve } from 'node:path';

/** The first file that a command's first word could mean, whether or not it may be run. */
export function findProgram(program: string, cwd: string, searchPath = ''): string | undefined {
  const directories = program.includes('/') ? ['.'] : searchPath.split(delimiter);
  return directories.map((directory) => resolve(cwd, directory, program)).find(fs.existsSync);
}

export function programNotFound(program: string): string {
  const fix = program.includes('/') ? 'Check its path' : 'Install it, activate its environment, or give its full path';
  return `the program "${program}" was not found. ${fix}`;
}
