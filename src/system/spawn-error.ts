// Says why a program did not start. The system's code does not: one code covers the program, its interpreter,
// the working directory and each directory of PATH.
import fs from 'node:fs';
import { codeOf, messageOf } from './log.js';
import { findProgram, programNotFound } from './programs.js';

function mayExecute(path: string): boolean {
  try {
    fs.accessSync(path, fs.constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

export function whyNotSpawned(error: unknown, program: string, cwd: string, env: NodeJS.ProcessEnv): string {
  if (!['ENOENT', 'ENOTDIR', 'EACCES'].includes(codeOf(error) ?? '')) return messageOf(error);
  if (!mayExecute(`${cwd}/.`)) return `there is no directory ${cwd} that this user may enter`;
  const found = findProgram(program, cwd, env.PATH);
  if (found === undefined) return programNotFound(program);
  return fs.statSync(found).isFile() && mayExecute(found)
    ? `the interpreter that ${found} names is missing or may not be run`
    : `${found} is not a program that this user may run`;
}
