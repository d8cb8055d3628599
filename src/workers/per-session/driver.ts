// Started workers of which each holds one session. There may be a thousand, so a tick looks at only some of those.
import type { StartedSettings } from '../../config/pool-settings.js';
import type { DriverContext } from '../context.js';
import { Rota } from '../rota.js';
import { StartedDriver } from '../started/driver.js';
import type { StartedWorker } from '../started/worker.js';
import { SessionSupervisor } from './supervisor.js';

export class PerSessionDriver extends StartedDriver {
  declare readonly supervisor: SessionSupervisor;
  readonly #rota: Rota;

  constructor(context: DriverContext<StartedSettings>) {
    super(context, new SessionSupervisor(context));
    this.#rota = new Rota(context.registry);
    context.registry.perSession = this.supervisor;
  }

  protected override dueForChecks(): StartedWorker[] {
    const inTurn = this.#rota.next() as StartedWorker[];
    for (const worker of inTurn) this.supervisor.checkMemory(worker);
    return [...new Set([...inTurn, ...this.supervisor.workers.filter(({ use }) => use === 'shared')])];
  }
}
