import type { Config } from '../config/config.js';
import { storedCookieName } from '../gateway/cookie-name.js';
import { readOwner } from '../owners/listing.js';
import { Facts } from '../rules/facts.js';
import { type Reading, readRequest } from '../rules/read-request.js';
import { compileRules } from '../rules/rules.js';
import { step, verdict } from '../sessions/lifecycle.js';
import { configFlags, configSource } from './config-flags.js';
import { curlOptions, curlRequest } from './curl.js';
import { command, JSON_OPTION } from './options.js';
import { print, printJson, table } from './output.js';
import { type Listed, withWorkers } from './owner-rows.js';

const NEW_SESSION = 'goes to the worker with the fewest open sessions';

function outcome({ route, intent }: Reading, record: Listed | undefined, { policy }: Config): string {
  const { role } = route.spec;
  if (intent.refused) return `is refused as ${intent.refused.kind}: ${intent.refused.message}`;
  if (role === 'health' || role === 'live') return 'is answered by the gateway';
  if (role === 'follow') return `goes to the worker that owns the key ${intent.key}, or is refused as session_lost`;
  if (role === 'coordinated') return 'is refused as needs_one_worker, unless there is one worker or they are attached';
  if (intent.id === undefined && !record)
    return role === 'seed' ? NEW_SESSION : 'goes to the worker with the fewest requests in flight';
  if (!record && intent.firstSight && role !== 'close') return NEW_SESSION;
  const born = record && step(undefined, { type: 'seed', owner: record.owner }, 0);
  const answer = verdict(
    born && { ...born, state: record.state },
    role === 'seed' || role === 'close' ? role : 'other',
    policy,
  );
  if (answer === 'acquire') return NEW_SESSION;
  if (answer === 'any_worker') return 'goes to any worker, and fences the ID if it succeeds';
  if (answer === 'saved_reply') return "gets the first close's reply";
  if (answer === 'owner' || answer === 'owner_if_alive')
    return record?.worker ? `goes to ${record.worker}` : 'is refused as owner_gone';
  return `is refused as ${answer}`;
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
    const facts = new Facts(head, ruleOptions.bodyBytes, body);
    const reading = readRequest(
      compileRules(config.rules, ruleOptions),
      facts,
      config.cookieName ?? storedCookieName(runtimeDir),
    );
    const { route, intent, source } = reading;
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
      outcome: (mayBeRemote ? 'goes to the host that has it; if none has, it ' : '') + outcome(reading, record, config),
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
