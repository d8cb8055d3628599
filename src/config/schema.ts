// The keys of the config file. Defaults are applied in resolve.ts, after the preset has been merged in.
import { z } from 'zod';
import { fieldName, matchList, ruleFields } from '../rules/schema.js';
import { MAX_WORKERS } from './pool-settings.js';
import {
  address,
  count,
  duration,
  durationOrOff,
  flag,
  MIB,
  network,
  origin,
  portRange,
  positiveDuration,
  size,
  text,
  timerOrOff,
  word,
} from './values.js';

/** A section in which every key is optional, and an unknown key is an error. */
function section<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.strictObject(shape).partial();
}

const workers = section({
  command: z
    .union([z.string(), z.array(text).min(1)])
    .describe('Starts one worker, which listens on {socket} or {port}'),
  addresses: z.array(address).min(1).describe('Workers that someone else starts'),
  socket_dir: word.describe('Attach mode: the workers put their sockets and owner files here'),
  count: count(1, MAX_WORKERS).describe('How many workers to start. Default: workers.min, or 1'),
  env: z.record(z.string().regex(/^[^=\0]+$/), text).describe("Added to the workers' environment"),
  cwd: word.describe("The workers' directory, or {dir} for a private one. Default: this file's"),
  per_session: flag.describe('Give each session a worker of its own. Default: false'),
  warm: count(0, MAX_WORKERS).describe('With per_session: how many unused workers are kept ready. Default: 2'),
  preload: flag.describe('Import a uvicorn app once, and fork the workers from that process. Default: false'),
  stdio: flag.describe('The command is an MCP server that speaks stdio. Serve it over HTTP at /mcp. Default: false'),
  allowed_origins: z
    .array(origin)
    .describe('With stdio: the web pages that may send requests, besides those on loopback. Default: none'),
  port_range: z
    .union([portRange, z.array(portRange).min(1).max(1024)])
    .describe('Where {port} comes from: LOW-HIGH, or a list of such ranges. Default: any free port'),
  health_path: z
    .string()
    .regex(/^\/[\x21-\x7e]*$/, 'must be a path that starts with /')
    .describe('Must answer below 400. If unset, any reply to GET / (or /favicon.ico, for a web app) will do'),
  health_headers: z
    .record(
      fieldName,
      text.refine((value) => /^[\t\x20-\x7e]*$/.test(value), 'must be one line of ASCII'),
    )
    .describe('Sent with every probe, such as a Host that the app accepts'),
  max_sessions: count(1).describe('Open sessions on each worker. Default: no cap'),
  min: count(1, MAX_WORKERS).describe('The smallest size of an elastic pool. Default: 1'),
  max: count(1, MAX_WORKERS).describe(
    'The largest size of an elastic pool. With per_session: how many sessions at once, by default 64',
  ),
  shrink_after: duration.describe('How long an elastic pool must be too large before it shrinks. Default: 5m'),
  recycle_after: count(1).describe('Replace a worker after this many sessions. Default: never'),
  max_memory: size(MIB, 2 ** 44).describe('Replace a worker whose processes use more than this. Default: no limit'),
  recycle_moves: flag.describe(
    'Move the sessions of a worker that is replaced for recycle_after or max_memory, as --move does. Default: false',
  ),
  start_timeout: positiveDuration.describe('Default: 5m'),
  stop_timeout: duration.describe('From SIGTERM to SIGKILL. Default: 10s, or 2s with per_session'),
  orphan_timeout: duration.describe('How long workers wait for a new gateway. Default: 60s'),
  probe_interval: positiveDuration.describe('Also how long a probe may take. Default: 5s'),
  probe_failures: count(1).describe('Failures in a row that make a worker unhealthy. Default: 3'),
  kill_unhealthy_after: durationOrOff.describe('Default: off'),
  keep_alive: duration.describe(
    "How long an idle connection is used again; below the workers' own limit. Default: 500ms",
  ),
});

const sessionsSchema = section({
  preset: word.describe("A preset's name, the path of a YAML file, or none. Default: header"),
  cookie: fieldName.describe("The signed session cookie's name. If unset, it is learned from replies"),
  gateway_cookie_name: fieldName.describe(
    "The name of the gateway's own cookie. Default: made from listen, or fleet.name",
  ),
  secret: word.describe('If set, signatures are checked'),
  close_retry_window: duration.describe('Default: 300s'),
  idle_timeout: durationOrOff.describe('Default: 2h'),
  max_lifetime: durationOrOff.describe('Default: off'),
  linger: duration.describe('How long an ended or unseeded session outlasts its last request. Default: 30m'),
  lock_timeout: positiveDuration.describe('How long a seed or close may take. Default: 30m'),
  queue_timeout: duration.describe('Default: 5m'),
  queue_limit: count(0).describe('Default: 512'),
  repeated_seed: z.enum(['owner', 'refuse']).describe('Default: owner'),
  after_end: z.enum(['owner', 'lost']).describe('Default: owner'),
  interrupted: z.enum(['keep', 'lose']).describe('Default: keep; lose in the NeMo Gym presets'),
  lost_verify: z
    .enum(['mask', 'error'])
    .describe('Whether rules may answer a lost session with a success. Default: mask'),
  serialize: flag.describe("Run a session's requests one at a time. Default: false"),
  recover: z
    .union([z.enum(['replay', 'record', 'off']), z.literal(false)])
    .describe('replay rebuilds the sessions of a dead worker; record only keeps their journals. Default: off'),
  replay: section({
    ignore: z.array(word).describe('JSON fields of replies that may differ, with * for any key or index'),
    ids: z.array(word).describe("JSON fields that repeat a session's ID, where no rule reads it"),
    protocol: z.literal('mcp').describe('Read the calls as MCP, to answer those that fail and to replay them rightly'),
    max_bytes: size(1024, 256 * MIB).describe('For each session. Default: 16MiB'),
    budget: size(1024, 2 ** 40).describe('For all journals together. Default: 1GiB'),
    timeout: positiveDuration.describe('For the wait for a worker, and again for the replay. Default: 5m'),
  }),
  ...ruleFields,
});

const limits = section({
  headers: size(1024, 16 * MIB).describe('Default: 64KiB'),
  body: size(1, 256 * MIB).describe('A body that a rule reads. Default: 64MiB'),
  body_budget: size(2, 2 ** 40).describe('All such bodies together. Default: 512MiB'),
  id: size(64, MIB).describe('Default: 4KiB'),
  sessions: count(1).describe('Open, unseeded and ended ones. Default: 1000000'),
  past_sessions: count(1).describe('Closed, lost and expired ones. Default: twice limits.sessions, at least 100000'),
  connections: count(1).describe('From clients, for each front. Default: 16384'),
  header_timeout: positiveDuration.describe('Default: 60s'),
  body_timeout: positiveDuration.describe('How long a held body may pause, or a client may read nothing. Default: 60s'),
  client_idle_timeout: positiveDuration.describe('Default: 75s'),
  reply_timeout: timerOrOff.describe("Until a reply's head. Default: off"),
});

const fleet = z.strictObject({
  store: word.describe('Valkey or Redis: redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS'),
  listen: address.describe("Where other hosts' gateways reach this one"),
  secret: word.describe('The same on every host'),
  name: text
    .refine((value) => /^[\w.-]{1,64}$/.test(value), 'may have up to 64 letters, digits, dots, hyphens and underscores')
    .optional()
    .describe('Keeps fleets apart in one store. Default: default'),
  advertise: address.optional().describe('What other hosts dial. Default: fleet.listen'),
  lease: positiveDuration.optional().describe('How long a silent host keeps its sessions. Default: 15s'),
  drain_on_signal: durationOrOff
    .optional()
    .describe('How long SIGTERM may take to hand the sessions to other hosts, or to wait for them. Default: off'),
  tls: z.strictObject({ cert: word, key: word, ca: word.optional() }).optional().describe('PEM files for fleet.listen'),
  store_password: word.optional().describe('In place of one in the URL'),
  store_ca: word.optional().describe("A PEM file that the store's certificate is checked against"),
  sentinels: z.array(address).min(1).optional().describe("With these, the URL's host is the primary's name"),
  sentinel_password: word.optional(),
});

export const fileSchema = section({
  $schema: z.string(),
  listen: address.describe('Default: 127.0.0.1:8000'),
  runtime_dir: word.describe('Default: .session-gateway'),
  fronts: count(1, 64).describe('Processes that accept requests. Default: 1'),
  engine: z
    .enum(['fast', 'general'])
    .describe("With general, all goes through Node's parser and http-proxy. Default: fast"),
  tls: z.strictObject({ cert: word, key: word }).describe('PEM files for the public port'),
  trusted_proxies: z.array(network).describe('Clients whose X-Forwarded-* headers are kept'),
  stop_timeout: duration.describe('How long a stopping gateway waits for requests. Default: 10s'),
  workers,
  sessions: sessionsSchema,
  limits,
  fleet,
  log: section({
    level: z.enum(['debug', 'info', 'warn', 'error', 'silent']).describe('Default: info'),
    access: flag.describe('A line for each request. Default: false'),
  }),
  admin: section({
    listen: address.describe('Metrics and the status page. Default: off'),
    token: word.describe('Needed off loopback'),
    hosts: z.array(word).describe('Names, besides IP addresses and localhost, by which it may be reached'),
  }),
});

export const presetSchema = z.strictObject({
  sessions: sessionsSchema,
  workers: workers.pick({ health_path: true }).optional(),
  /** What `init` writes as `workers.command`, if the server is not uvicorn. */
  example_command: word.optional(),
  /** Routes that only this kind of server has, by which the gateway can suggest the preset. */
  recognize: matchList.optional(),
});

/** A configuration as a file holds it. */
export type ConfigInput = z.input<typeof fileSchema>;
export type ConfigFile = z.output<typeof fileSchema>;
export type PresetFile = z.output<typeof presetSchema>;
export type SessionSettings = z.output<typeof sessionsSchema>;

export function jsonSchema(): object {
  return { title: 'session-gateway', ...z.toJSONSchema(fileSchema, { io: 'input', target: 'draft-7' }) };
}
