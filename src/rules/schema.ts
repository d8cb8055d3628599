// The rule language, as users and presets write it. Syntax that has been released must keep working.
//
// This file only checks rules, and rules.ts compiles them. The roles are in roles.ts. To add a source of IDs, see
// sources.ts.
import { z } from 'zod';
import { type FailureKind, REFUSALS } from '../sessions/refusals.js';
import { NORMALIZATIONS } from './normalize.js';
import { compileMatch, compilePath } from './paths.js';
import { isGrouped, ROLES, type RouteRole } from './roles.js';
import { placeholdersIn } from './templates.js';

/** Takes a single value or a list, and gives a list. */
function oneOrMore<Item extends z.ZodType>(item: Item) {
  return z
    .union([item, z.array(item)])
    .transform((value) => (Array.isArray(value) ? value : [value]) as z.output<Item>[]);
}

/** Reports what `compile` throws as an error at this value. */
function compiles<Value>(compile: (value: Value) => unknown) {
  return (value: Value, context: z.RefinementCtx) => {
    try {
      compile(value);
    } catch (error) {
      context.addIssue({ code: 'custom', message: (error as Error).message });
    }
  };
}

export const fieldName = z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'is not a valid header or cookie name');
const headerName = fieldName.transform((name) => name.toLowerCase());
const word = z.string().min(1);
const pathPattern = z.string().superRefine(compiles(compilePath));
const template = z.string().superRefine(compiles(placeholdersIn));
const jsonTemplate = z.unknown().superRefine(compiles(placeholdersIn));
const scalar = z.union([z.string(), z.number(), z.boolean(), z.null()]);
const regex = z.string().superRefine(
  compiles((source: string) => {
    new RegExp(source);
    if (new RegExp(`|${source}`).exec('')?.length !== 2) throw new Error('needs exactly one (group), which is the ID');
  }),
);

function exactlyOne(kinds: readonly string[]) {
  return (source: Record<string, unknown>, context: z.RefinementCtx) => {
    if (kinds.filter((kind) => source[kind] !== undefined).length === 1) return;
    context.addIssue({
      code: 'custom',
      message: `needs exactly one of ${kinds.join(', ')}. Give each its own list item`,
    });
  };
}

const sharedSourceFields = {
  header: headerName.optional().describe('A header'),
  cookie: fieldName.optional().describe("A cookie's whole value"),
  format: z.literal('flask').optional().describe('With cookie: read it as Flask reads its session cookie'),
  signed_cookie: word.optional().describe('A field of the Starlette session cookie that sessions.cookie names'),
  json: word.optional().describe('A field of the JSON body, such as session.id or items.0.id'),
  query: word.optional().describe('A query parameter'),
  pattern: regex.optional().describe('A regular expression whose one group cuts the ID out of the value'),
  hash: z.boolean().optional().describe("Use the value's SHA-256, for values as long as a prompt"),
  first_sight: z.literal('seed').optional().describe('An ID with no owner starts a session'),
};

/** The places where a request can name its session. Each is a key of `requestSource`. */
export const SOURCE_KINDS = [
  'header',
  'cookie',
  'signed_cookie',
  'token',
  'query',
  'path',
  'json',
  'form',
  'gateway_cookie',
] as const;

const requestSource = z
  .strictObject({
    ...sharedSourceFields,
    path: pathPattern.refine((path) => path.includes('{id}'), 'needs {id} where the ID stands').optional(),
    token: z
      .strictObject({ header: headerName, field: word, salt: word.default('itsdangerous') })
      .optional()
      .describe('A field of an itsdangerous URL-safe token in a header'),
    form: word.optional().describe('A field of a URL-encoded form'),
    gateway_cookie: z.literal(true).optional().describe('A cookie that the gateway sets itself'),
  })
  .superRefine(exactlyOne(SOURCE_KINDS))
  .refine((source) => source.format === undefined || source.cookie !== undefined, 'format goes with cookie');

const replySource = z
  .strictObject({
    ...sharedSourceFields,
    text: regex.optional().describe('A regular expression over the body, whose one group is the ID'),
    event: word.optional().describe('Read only server-sent events of this name'),
  })
  .superRefine(exactlyOne(['header', 'cookie', 'signed_cookie', 'json', 'query', 'text']))
  .refine((source) => source.query === undefined || source.event !== undefined, 'a reply has a query only in an event');

const test = z.union([
  scalar,
  z.array(scalar),
  z.strictObject({ present: z.boolean().optional(), not: scalar.optional(), contains: z.string().optional() }),
]);
const tests = z.record(z.string(), test).optional();
const allOf = z.strictObject({ websocket: z.boolean().optional(), header: tests, query: tests, json: tests });
const condition = allOf.extend({ any: z.array(allOf).min(1).optional().describe('At least one of these must hold') });
const status = z.int().min(100).max(599);
const headers = z.record(fieldName, template).optional();

const spelling = z.strictObject({
  status: status.min(200).optional(),
  headers,
  json: jsonTemplate.optional(),
  echo: z.boolean().optional().describe("Start from the request's JSON fields"),
});
const refusals = z.partialRecord(
  z.enum([...(Object.keys(REFUSALS) as [FailureKind]), 'default']),
  z.union([spelling, word]),
);

const failedReply = z.strictObject({
  status: oneOrMore(status),
  json: tests,
  text: z
    .string()
    .superRefine(compiles((source) => new RegExp(source)))
    .optional()
    .describe('A regular expression over the body'),
});

export const matchList = oneOrMore(z.string().superRefine(compiles(compileMatch)));

const route = z
  .strictObject({
    match: matchList.describe('Such as POST /sessions/{id}/*'),
    when: condition.optional(),
    role: z.enum(Object.keys(ROLES) as [RouteRole]).default('use'),
    id: oneOrMore(requestSource).optional(),
    learn: oneOrMore(replySource).optional(),
    learn_as: z
      .enum(['name', 'inner_id'])
      .optional()
      .describe("What the reply gives out is a further name of the request's session, or an inner ID of it"),
    closes_inner_id: z.boolean().optional().describe("A success frees the request's inner ID"),
    success: z
      .strictObject({
        status: oneOrMore(status).optional(),
        json: tests,
        any: z
          .array(z.strictObject({ json: tests }))
          .min(1)
          .optional()
          .describe('At least one of these must hold'),
      })
      .optional(),
    rerun: z
      .strictObject({
        limit: z.int().min(0).max(10).describe('How many more times the request may be sent'),
        on_reply: oneOrMore(failedReply).optional().describe('Replies that also count as a failed run'),
      })
      .optional()
      .describe('Send the request again if its worker dies'),
    lasts: z.literal('stream').optional().describe('The session is over when this request is'),
    answered: z.boolean().optional().describe("The app answers each of this WebSocket's messages, or closes it"),
    endless: z.boolean().optional().describe('An event stream in reply never ends by itself, so nothing waits for it'),
    starts_anew: z
      .union([z.boolean(), z.literal('next')])
      .optional()
      .describe(
        "true: like a page load, it replaces a lost session of the gateway's cookie. next: once it has been refused for a loss, the ID is free",
      ),
    maybe_shared: z.boolean().optional().describe('An unknown ID goes to any worker, and two may give out the same'),
    app_first: z.boolean().optional().describe("On a health route: give the app's own answer, if it has this route"),
    replay: z
      .enum(['skip', 'never', 'always', 'messages'])
      .optional()
      .describe(
        "skip: it changes nothing. never: no rebuild after it. always: whatever an MCP tool's hints say. messages: a WebSocket's messages are the calls",
      ),
    safe: z.boolean().optional().describe('Whether it changes no state; by default GET, HEAD and OPTIONS'),
    key: template
      .optional()
      .describe(
        'For role follow, the key whose owner gets the request; for role group or pinned, what the requests of one group share',
      ),
    member: template.optional().describe('What differs between the requests of one group'),
    owns: oneOrMore(z.union([template, z.strictObject({ key: template, when: condition })])).optional(),
    refusals: refusals.optional(),
  })
  .refine(
    (rule) => isGrouped(rule) || (rule.role === 'follow') === (rule.key !== undefined),
    'role follow and key go together',
  )
  .refine(
    (rule) => rule.replay !== 'messages' || (rule.role === 'seed' && rule.lasts),
    'replay: messages needs a seed with lasts',
  )
  .refine((rule) => !rule.answered || (rule.role === 'seed' && rule.lasts), 'answered needs a seed with lasts')
  .refine((rule) => !rule.learn_as || rule.role === 'use', 'learn_as needs the role use')
  .refine((rule) => rule.role !== 'group' || rule.key !== undefined, 'role group needs a key')
  .refine((rule) => isGrouped(rule) || rule.member === undefined, 'member needs the role group, or pinned with a key')
  .refine((rule) => !rule.rerun || (!isGrouped(rule) && !rule.lasts), 'rerun cannot go with a group, or with lasts')
  .refine((rule) => !rule.lasts || ['seed', 'use', 'end'].includes(rule.role), 'lasts needs the role seed, use or end');

const close = z.strictObject({
  request: template.regex(/^[A-Z]+ (\/|\{path\})\S*$/, 'must be a method and a path, such as DELETE /sessions/{id}'),
  headers,
  json: jsonTemplate.optional(),
  done: oneOrMore(status).optional().describe('Statuses besides 2xx and 404 that count as done'),
});

export const ruleFields = {
  id: oneOrMore(requestSource).optional().describe('Where a request names its session; the first present wins'),
  learn: oneOrMore(replySource).optional().describe('Where a reply names a new session'),
  first_sight: z.literal('seed').optional().describe('Any ID with no owner starts a session, whatever its source'),
  require_id: z
    .union([z.boolean(), z.literal('trusted')])
    .optional()
    .describe('Refuse a request that names no session. trusted: also one from neither loopback nor trusted_proxies'),
  inner_id: oneOrMore(requestSource)
    .optional()
    .describe('Where a request brings an ID that its own session must have been given'),
  normalize: oneOrMore(z.enum(NORMALIZATIONS)).optional().describe('Spellings that the app takes for one ID'),
  routes: z.array(route).optional().describe("The first match wins; these come before the preset's"),
  prefixes: z.array(pathPattern).optional().describe('Path prefixes that routes ignore, each optional, in order'),
  refusals: refusals.optional().describe('How the app spells each refusal'),
  spellings: z.record(word, spelling).optional().describe('Spellings that refusals can use by name'),
  opens_on_return: z.boolean().optional().describe("A cookie's session is open once its client returns the cookie"),
  refusal_cookie: z
    .enum(['repeat', 'clear', 'none'])
    .optional()
    .describe("What a refusal does with the session's cookie"),
  close: z
    .union([close, z.literal(false)])
    .optional()
    .describe("The app's close, sent for abandoned sessions"),
};

export type RuleSpec = z.output<z.ZodObject<typeof ruleFields>>;
export type RouteSpec = z.output<typeof route>;
export type RequestSource = z.output<typeof requestSource>;
export type ReplySource = z.output<typeof replySource>;
export type Condition = z.output<typeof condition>;
export type Test = z.output<typeof test>;
export type Spelling = z.output<typeof spelling>;
export type CloseSpec = z.output<typeof close>;
