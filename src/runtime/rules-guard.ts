// Refuses new rules under which requests might no longer find their open sessions.
//
// A change that is forced ends no session. The workers still hold them all, and each is served if its requests name it
// under the new rules.
import type { Config } from '../config/config.js';
import { keysThatRename } from '../config/naming.js';
import type { Log } from '../system/log.js';
import { plural } from '../system/text.js';
import { RulesRecord } from './rules-record.js';

export class RulesGuard {
  /** Whether the rules with which the gateway started have passed. */
  hasAccepted = false;
  readonly record: RulesRecord;

  /** `countSessions` gives the number of sessions whose requests still go to their owner. */
  constructor(
    runtimeDir: string,
    private readonly log: Log,
    private readonly countSessions: () => Promise<number>,
  ) {
    this.record = new RulesRecord(runtimeDir, log);
  }

  /** Throws if the last gateway read requests differently, and sessions that are known by now depend on that. */
  checkStart(config: Config, force: boolean): Promise<string | undefined> {
    return this.#check(this.record.keysChangedIn(config), 'run', force);
  }

  /** Call it once all the sessions are known. */
  async acceptStart(currentConfig: () => Config, force: boolean): Promise<void> {
    const warning = await this.checkStart(currentConfig(), force);
    this.hasAccepted = true;
    this.accept(currentConfig(), warning);
  }

  /** Throws if the change is refused. Gives a warning if it was forced. */
  checkReload(before: Config, after: Config, force: boolean): Promise<string | undefined> {
    return this.#check(keysThatRename(before.rules, after.rules), 'reload', force);
  }

  /** During the start this does nothing: `acceptStart` has yet to judge the rules by the last gateway's record. */
  accept(config: Config, warning: string | undefined): void {
    if (!this.hasAccepted) return;
    this.record.save(config);
    if (warning) this.log.warn({}, warning);
  }

  async #check(keys: string[], command: 'reload' | 'run', force: boolean): Promise<string | undefined> {
    const count = keys.length === 0 ? 0 : await this.countSessions();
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
