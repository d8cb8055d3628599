import fs from 'node:fs';
import { ask } from '../admin/control.js';
import type { Status, WorkerStatus } from '../admin/status.js';
import type { Config } from '../config/config.js';
import { livingWorkers, NO_LOG } from '../gateway/offline.js';
import { Assignments } from '../owners/assignments.js';
import { attachedView } from '../owners/attached-router.js';
import { fileView } from '../owners/file-view.js';
import { readOwner } from '../owners/listing.js';
import { DiskStore } from '../owners/store.js';
import { JournalFiles } from '../recovery/journal/files.js';
import { goesOnWithoutSession, type RuleMatch, readRequest } from '../rules/read-request.js';
import { RequestView } from '../rules/request-view.js';
import { ROLES } from '../rules/roles.js';
import { compileRules } from '../rules/rules.js';
import { storedCookieName } from '../runtime/cookie-name.js';
import { type Decision, decide, type Known, mayStartSession, type SessionView } from '../sessions/decide.js';
import { chooseWorker, type PlacementView, usesSharedWorker } from '../sessions/placement.js';
import { refusalIn } from '../sessions/refusals.js';
import { PoolWorker } from '../workers/pool-worker.js';
import { WorkerRegistry } from '../workers/worker-registry.js';
import { configFlags, configSource } from './config-flags.js';
import { curlOptions, curlRequest } from './curl.js';
import { command, JSON_OPTION } from './options.js';
import { print, printJson, table } from './output.js';
import { withWorkers } from './owner-rows.js';

type KnownWorker = Pick<WorkerStatus, 'id' | 'name'> & Partial<WorkerStatus>;

/** The workers that a gateway would adopt or find, and stand-ins for those that it would start. */
function expectedWorkers({ workers, runtimeDir }: Config): KnownWorker[] {
  const standIns = (count: number) => Array.from({ length: count }, (_, index) => ({ id: `-${index}`, name: '' }));
  if (workers.kind !== 'attached') {
    const living = livingWorkers(runtimeDir);
    const count = workers.kind === 'started' ? workers.count : workers.addresses.length;
    return [...living, ...standIns(Math.max(0, count - living.length))].map(({ id, name }) => ({ id, name }));
  }
  const files = fs.existsSync(workers.socketDir) ? fs.readdirSync(workers.socketDir) : [];
  const sockets = files.filter((file) => file.endsWith('.sock'));
  return [...sockets.map((file) => ({ id: file.slice(0, -5), name: `worker-${file.slice(0, 8)}` })), ...standIns(1)];
}

/** The running gateway's workers, or else the ones that it would have. */
async function viewOf(config: Config): Promise<SessionView<Known> & PlacementView> {
  const { runtimeDir, policy } = config;
  const running = await ask<Status>(runtimeDir, { command: 'status' }).catch(() => undefined);
  const workers = new WorkerRegistry();
  for (const { id, name, state = 'ready', sessions = 0 } of running?.workers ?? expectedWorkers(config)) {
    const worker = Object.assign(new PoolWorker(id, name, { path: '' }), { state });
    worker.load.sessions.open = sessions;
    workers.add(worker);
  }
  const canBeRebuilt = (hash: string) =>
    policy.recovery?.rebuilds === true && fs.existsSync(new JournalFiles(runtimeDir).pathOf(hash));
  if (config.workers.kind !== 'attached')
    return fileView(new DiskStore(runtimeDir), workers, policy, Date.now(), canBeRebuilt);
  const store = new DiskStore(config.workers.socketDir);
  return attachedView({ policy, store, workers, log: NO_LOG }, new Assignments());
}

function outcome(
  match: RuleMatch,
  request: RequestView,
  view: SessionView<Known> & PlacementView,
  isPerSession: boolean,
): string {
  const { route, intent } = match;
  const { role } = route.spec;
  if (intent.refused) return `is refused as ${intent.refused.kind}: ${intent.refused.message}`;
  if (ROLES[role].answeredByGateway)
    return `is answered by ${route.spec.app_first ? 'any worker if the app has this route, and otherwise by ' : ''}the gateway`;
  let decision: Decision<Known>;
  try {
    decision = decide(view, intent);
  } catch (error) {
    decision = { action: 'refuse', refusal: refusalIn(error) };
  }
  if (decision.action === 'refuse' && goesOnWithoutSession(match, request, decision.refusal))
    return 'goes to any worker, without its lost session';
  if (decision.action === 'refuse') return `is refused as ${decision.refusal.kind}`;
  if (decision.action === 'repeat') return "gets the first close's reply";
  if (decision.action === 'rebuild') return 'waits until its session has been rebuilt on another worker';
  if (decision.action === 'wait') return 'waits for an earlier request of its session';
  const by = decision.action === 'place' ? decision.by : 'owner';
  if (isPerSession && decision.action === 'place' && by !== 'key' && by !== 'browser')
    return usesSharedWorker(intent, decision)
      ? 'goes to the shared worker, which holds no session'
      : 'gets an unused worker of its own';
  let choice: ReturnType<typeof chooseWorker>;
  try {
    choice = chooseWorker(view, intent, decision);
  } catch (error) {
    // In attach mode a key has an owner file, which may be broken.
    return `is refused as ${refusalIn(error).kind}`;
  }
  // Only the running gateway knows the keys of requests in progress.
  if (by === 'key') return `goes to the worker that owns the key ${intent.key}, or is refused as session_lost`;
  if ('refusal' in choice) return `is refused as ${choice.refusal.kind}`;
  if ('until' in choice) return 'waits in the queue until a worker has room';
  if (intent.placement.pinned) return 'goes to the one worker that gets all pinned requests';
  if (by !== 'load') return `goes to ${choice.worker.name}`;
  if (role === 'close' && intent.id !== undefined) return 'goes to any worker, and fences the ID if it succeeds';
  return mayStartSession(intent)
    ? 'goes to the worker with the fewest open sessions'
    : 'goes to the worker with the fewest requests in flight';
}

export const explain = command({
  command: 'explain <words..>',
  describe: 'Say what the gateway would do with a request, without sending it',
  builder: (yargs) =>
    curlOptions(configFlags(yargs))
      .option('json', JSON_OPTION)
      .example(`$0 explain POST /seed_session -d '{"resources_session_id": "a"}'`, '')
      .example("$0 explain -H 'x-session-id: a' http://localhost:8000/step", ''),
  async handler(options) {
    const config = (await configSource(options)).load();
    const { runtimeDir, workers, ruleOptions } = config;
    const { head, body } = curlRequest(options);
    const view = new RequestView(head, ruleOptions.bodyBytes, body);
    const ruleMatch = readRequest(
      compileRules(config.rules, ruleOptions),
      view,
      config.cookieName ?? storedCookieName(runtimeDir),
    );
    const { route, intent, source } = ruleMatch;
    const socketDir = workers.kind === 'attached' ? workers.socketDir : undefined;
    const ids = intent.id === undefined ? (intent.maybeIds ?? []) : [intent.id];
    const [record] = withWorkers(
      { runtimeDir, socketDir },
      ids.flatMap((id) => readOwner(socketDir ?? runtimeDir, id) ?? []),
    );
    const mayBeRemote = config.fleet !== undefined && ids.length > 0 && !record && !intent.refused;
    const result = {
      rule: route.spec.match.length > 0 ? { match: route.spec.match, when: route.spec.when ?? null } : null,
      role: route.spec.role,
      id: source ? intent.id : (record?.session_id ?? null),
      found_in: source?.label ?? (record ? 'signed cookie' : null),
      looked_in: route.sources.map(({ label }) => label),
      owner: record ? { id: record.owner, name: record.worker, state: record.state } : null,
      outcome:
        (mayBeRemote ? 'goes to the host that has it; if none has, it ' : '') +
        outcome(ruleMatch, view, await viewOf(config), workers.kind === 'started' && !!workers.perSession),
    };
    if (options.json) return printJson(result);
    const { rule, id, looked_in, owner } = result;
    const unlearned = intent.maybeIds ? " (the session cookie's name is not known yet)" : '';
    print(
      table([
        [
          'Rule',
          rule ? `${rule.match.join(', ')}${rule.when ? ` when ${JSON.stringify(rule.when)}` : ''}` : 'none matches',
        ],
        ['Role', result.role],
        [
          'ID',
          id
            ? `${id} (${result.found_in})`
            : `none${looked_in.length > 0 ? ` in: ${looked_in.join('; ')}` : ''}${unlearned}`,
        ],
        ['Owner', owner ? `${owner.name ?? '(gone)'} ${owner.id}, ${owner.state}` : 'none'],
        ['Request', result.outcome],
      ]),
    );
  },
});
