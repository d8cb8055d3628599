// Refuses rules that would cut sessions off from their requests.
import type { Status } from '../admin/status.js';
import type { State } from '../sessions/lifecycle.js';
import { plural } from '../system/text.js';
import type { Gateway } from './gateway.js';

/** The sessions whose requests still go to their owner. */
function routed({ open, unseeded, ended }: Record<State, number>): number {
  return open + unseeded + ended;
}

async function sessionsElsewhere({ host }: Gateway): Promise<number> {
  if (!host) return 0;
  const reports = (await host.survey('status', () => {})).map(({ report }) => report as Status);
  const { hosts, host: ownId } = host.status();
  const counts = hosts
    .filter(({ id }) => id !== ownId)
    .map(({ id, sessions }) => {
      const report = reports.find(({ fleet }) => fleet?.host === id);
      return Math.max(sessions, report ? routed(report.sessions) : 0);
    });
  return counts.reduce((sum, count) => sum + count, 0);
}

/** Counted by worker, since the sessions of a worker that is gone may not have been marked lost yet. */
function sessionsHere({ roster, queued }: Gateway): number {
  return roster.list().reduce((sum, { load }) => sum + routed(load.sessions) + load.reserved, queued);
}

/**
 * Throws if `keys` have changed while sessions depend on them, unless `force` is set. Forced, it ends no session: the
 * workers still hold them, and each is served if its requests name it under the new rules. It then returns a warning.
 */
export async function guardSessions(
  gateway: Gateway,
  keys: string[],
  command: 'reload' | 'run',
  force: boolean,
): Promise<string | undefined> {
  if (keys.length === 0) return undefined;
  await gateway.keeper?.recount();
  const count = (await sessionsElsewhere(gateway)) + sessionsHere(gateway);
  if (count === 0) return undefined;
  const [change, sessions] = [`changing ${keys.join(', ')}`, plural(count, 'session')];
  if (force) {
    return (
      `${change} was forced under ${sessions}. Any that requests no longer name will keep their places until they ` +
      'expire, or until "owners release"'
    );
  }
  throw new Error(
    `${change} could send the requests of ${sessions} to the wrong worker, so ` +
      `${command === 'run' ? 'the gateway did not start, and the workers are left running' : 'nothing was changed'}. ` +
      `Undo the change, wait until the sessions are over, or use "${command} --force".`,
  );
}
