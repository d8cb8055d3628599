// A gateway that gives each session a forked worker, for the apps of this folder.
import { fileURLToPath } from 'node:url';
import { python } from '../scripts/tools.js';
import { Site } from '../test/support/site.js';

export const PYTHON = await python('python-bench');
export const HERE = fileURLToPath(new URL('.', import.meta.url));

export function ownSite(app, workers, sessions = {}) {
  const site = new Site();
  site.env.PYTHONDONTWRITEBYTECODE = '1';
  const command = [PYTHON, '-m', 'uvicorn', '--app-dir', HERE, app, '--uds', '{socket}', '--log-level', 'warning'];
  const routes = ['seed', 'close'].map((role) => ({ match: `POST /${role}`, role }));
  return site.configure({
    workers: { command, per_session: true, preload: true, ...workers },
    sessions: { id: [{ header: 'x-session-id' }], routes, ...sessions },
  });
}

export const post = (site, id, path, agent) => site.send(path, { json: {}, headers: { 'x-session-id': id }, agent });
