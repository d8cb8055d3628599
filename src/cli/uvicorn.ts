// `run app:app` stands for a uvicorn command.
import { delimiter, join } from 'node:path';
import { findProgram } from '../system/programs.js';

/** The wheel's launcher sets it to the directory of its own environment's programs. */
const SCRIPTS_VARIABLE = 'SESSION_GATEWAY_SCRIPTS';

/** The uvicorn is the active environment's, or else that of the environment which the gateway is installed in. */
export function uvicornCommand(app: string, moreFlags: string[]): string[] {
  if (/\.ya?ml$/.test(app)) throw new Error(`"${app}" looks like a config file. Type "-c ${app}"`);
  if (!/^[\p{L}\p{N}_.-]+:[\p{L}\p{N}_.]+$/u.test(app))
    throw new Error(`"${app}" must name a module and its app, such as main:app. Any other command goes after "--"`);
  const { VIRTUAL_ENV, PATH } = process.env;
  const flags = [app, '--uds', '{socket}', ...moreFlags];
  // An environment that shares another's packages has the module, but not the script.
  if (VIRTUAL_ENV) return [join(VIRTUAL_ENV, 'bin', 'python'), '-m', 'uvicorn', ...flags];
  const uvicorn = findProgram('uvicorn', '.', [process.env[SCRIPTS_VARIABLE], PATH].filter(Boolean).join(delimiter));
  if (!uvicorn)
    throw new Error('uvicorn was not found. Activate the environment that has your app, or type "pip install uvicorn"');
  return [uvicorn, ...flags];
}
