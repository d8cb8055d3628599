import fs from 'node:fs';
import type { Command, Progress } from '../admin/control.js';
import { throughLinks } from '../system/start-directory.js';
import { plural } from '../system/text.js';
import type { FleetHost } from './fleet-host.js';
import { leave } from './leaving.js';
import { RELEASE_WHILE_ATTACHED } from './managed-sessions.js';
import type { GatewayParts } from './parts.js';
import { freshStatus } from './report.js';

function hostOf({ host }: GatewayParts): FleetHost {
  if (!host) throw new Error('this gateway is in no fleet: its file has no fleet section');
  return host;
}

/** After a deploy that turns a link, this shows which release the new workers get. */
function tellWhereWorkersRun({ config: { workers }, hasFile }: GatewayParts, progress: Progress): void {
  if (workers.kind !== 'started' || !fs.existsSync(workers.appDir)) return;
  progress(`the new workers run in ${fs.realpathSync(workers.appDir)}`);
  const link = throughLinks(process.cwd());
  if (hasFile && fs.existsSync(link) && fs.realpathSync(link) !== process.cwd())
    progress(`warning: ${link} leads elsewhere now, but the gateway still reads its own files from ${process.cwd()}`);
}

/** Carries out a command from the control socket, and resolves when its effect is complete. */
export async function runCommand(gateway: GatewayParts, command: Command, progress: Progress): Promise<unknown> {
  if ('move' in command && command.move && !gateway.config.policy.recovery?.rebuilds)
    throw new Error('--move needs a gateway that runs with --recover (sessions.recover: replay)');
  switch (command.command) {
    case 'status':
      return freshStatus(gateway);
    case 'suggest':
      await gateway.fronts?.report();
      return gateway.warnings.suggest();
    case 'try-rules':
      return gateway.warnings.tryRules(command.rules);
    case 'ping':
      return null;
    case 'stop': {
      const inFlight = gateway.workerRegistry.list().reduce((sum, { load }) => sum + load.inFlight, 0);
      if (inFlight > 0) progress(`waiting for ${plural(inFlight, 'request')} in progress`);
      // The answer goes first, as the process will not be there afterwards. The caller waits for its exit.
      setImmediate(() => void gateway.stop(command));
      return { pid: process.pid };
    }
    case 'release':
      if (!gateway.managed) throw new Error(RELEASE_WHILE_ATTACHED);
      return gateway.managed.release(command.hash, command.fence);
    case 'reload':
      return gateway.reload(command.force);
    case 'drain':
      return gateway.operations.drain(command.workers, command.deadlineMs ?? Infinity, progress, command.move);
    case 'scale':
      return gateway.operations.scale(command.count, command.deadlineMs ?? Infinity, progress, command.move);
    case 'restart':
      // The file may have been saved a moment ago, too recently for the watcher.
      if (gateway.hasFile)
        await gateway.reload().catch((error) => progress(`keeping the configuration in force: ${error.message}`));
      tellWhereWorkersRun(gateway, progress);
      return gateway.operations.restart(
        command.workers,
        command.deadlineMs ?? Infinity,
        progress,
        command.move,
        command.surge,
      );
    case 'check-replay': {
      const { managed, pool, config } = gateway;
      if (!managed || !config.policy.recovery)
        throw new Error('no sessions are recorded. Run the gateway with --recover record, and use the app for a while');
      if (!pool.supervisor) throw new Error('the gateway can start an extra worker only with workers.command');
      return managed.checkReplay(pool.supervisor, command.limit, progress);
    }
    case 'survey':
      return hostOf(gateway).survey(command.topic, progress);
    case 'leave': {
      const plan = { deadlineAfterMs: command.deadlineMs ?? Infinity, moves: command.move === true };
      return { pid: process.pid, ...(await leave(gateway, hostOf(gateway), plan, progress)) };
    }
    default:
      throw new Error('the running gateway does not know this command. Is it an older release?');
  }
}
