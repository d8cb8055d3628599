// Refuses rules that would cut sessions off from their requests.
import type { Status } from '../admin/status.js';
import type { Config } from '../config/config.js';
import { keysThatRename } from '../config/naming.js';
import { RulesRecord } from '../runtime/rules-record.js';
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
function sessionsHere({ workerRegistry, queued }: Gateway): number {
  return workerRegistry.list().reduce((sum, { load }) => sum + routed(load.sessions) + load.reserved, queued);
}

/**
 * A change that is forced ends no session: the workers still hold them all, and each is served if its requests name it
 * under the new rules.
 */
export class RulesGuard {
  /** Whether the rules with which the gateway started have passed. */
  hasAccepted = false;
  readonly record: RulesRecord;
  readonly #gateway: Gateway;

  constructor(gateway: Gateway) {
    this.#gateway = gateway;
    this.record = new RulesRecord(gateway.config.runtimeDir, gateway.log);
  }

  /** Throws if the last gateway read requests differently, and sessions that are known by now depend on that. */
  checkStart(force: boolean): Promise<string | undefined> {
    return this.#check(this.record.keysChangedIn(this.#gateway.config), 'run', force);
  }

  /** Call it once all the sessions are known. */
  async acceptStart(force: boolean): Promise<void> {
    const warning = await this.checkStart(force);
    this.#accept(this.#gateway.config, warning);
    this.hasAccepted = true;
  }

  /** Throws, or records the new rules. Gives a warning if they were forced. */
  async acceptReload(config: Config, force: boolean): Promise<string | undefined> {
    const warning = await this.#check(keysThatRename(this.#gateway.config.rules, config.rules), 'reload', force);
    if (this.#gateway.isStopping) throw new Error('the gateway is stopping');
    // During the start, the last gateway's record is still needed, and `acceptStart` will judge these rules by it.
    if (this.hasAccepted) this.#accept(config, warning);
    return warning;
  }

  #accept(config: Config, warning: string | undefined): void {
    this.record.save(config);
    if (warning) this.#gateway.log.warn({}, warning);
  }

  async #check(keys: string[], command: 'reload' | 'run', force: boolean): Promise<string | undefined> {
    const gateway = this.#gateway;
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
}
