// Tries rules on sampled exchanges, with the code that reads live requests and replies, and says what they get wrong.
import { fieldValue } from '../proxy/fields.js';
import { EventReader } from '../rules/events.js';
import { ReplyMatch } from '../rules/read-reply.js';
import { type RuleMatch, readRequest } from '../rules/read-request.js';
import { RequestView } from '../rules/request-view.js';
import type { Rules } from '../rules/rules.js';
import { type Refusal, refusalIn } from '../sessions/refusals.js';
import type { Example } from '../watcher/links.js';
import type { Sample } from '../watcher/sample.js';
import { textOf } from '../watcher/values.js';

/** What some rules make of one exchange. */
interface Reading extends RuleMatch {
  /** The IDs that the reply names. */
  readonly learned: string[];
  readonly refused: Refusal | undefined;
}

export class Trial {
  readonly #learned: Set<string>;

  constructor(
    private readonly rules: Rules,
    private readonly rulesInForce: Rules,
    samples: Sample[],
  ) {
    this.#learned = new Set(samples.flatMap((sample) => read(rules, sample).learned));
  }

  /** Why the request that brings an ID back would miss the worker that gave it out. Undefined if it would get there. */
  whyUnrouted({ giver, returner }: Example): string | undefined {
    const given = giver && read(this.rules, giver);
    const { intent, route, source, refused = given?.refused } = read(this.rules, returner);
    if (refused) return `it would be refused: ${refused.message}`;
    // The gateway's cookie is in no sample, and would come with every request of a browser.
    if (route.setsGatewayCookie && intent.id === undefined) return undefined;
    const ids = intent.id === undefined ? (intent.maybeIds ?? []) : [intent.id];
    if (ids.length === 0) return `${routeText(route)} reads no ID in it`;
    if (!given) return undefined;
    if (ids.some((id) => id === given.intent.id || given.learned.includes(id))) return undefined;
    // The request may hold several IDs, and be routed by one that another reply gave out.
    if (given.learned.length > 0 && ids.some((id) => this.#learned.has(id))) return undefined;
    return `it would be routed by ${source?.label ?? 'its cookie'}, whose value the rules learn from no reply`;
  }

  /** What the rules would break in an exchange that works today. `wasGivenOut` tells the values that replies have had. */
  harmTo(sample: Sample, wasGivenOut: (id: string) => boolean): { harm?: string; doubt?: string } {
    if ((sample.reply.status ?? 200) >= 400) return {};
    const [before, after] = [read(this.rulesInForce, sample), read(this.rules, sample)];
    const { intent, source, route } = after;
    if (after.refused && !before.refused) return { harm: `it would be refused: ${after.refused.message}` };
    if (before.learned.some((id) => id !== intent.id && !after.learned.includes(id)))
      return { harm: `${routeText(route)} would no longer learn the ID in its reply` };
    const needsOwner = intent.role !== 'seed' && !intent.firstSight && !intent.maybeShared;
    const isCookie = (source?.spec.cookie ?? source?.spec.signed_cookie) !== undefined;
    if (!source || intent.id === undefined || !needsOwner || isCookie) return {};
    if (this.#learned.has(intent.id) || wasGivenOut(intent.id)) return {};
    return {
      doubt:
        `brought an ID in ${source.label} that no sampled reply gave out. Such a request will get session_lost. ` +
        'If clients choose these IDs, add "first_sight: seed" to that source',
    };
  }
}

/** Whether the rules read this value as the returner's ID, and fail to learn it from the giver. */
export function isUnlearned(rules: Rules, text: string, giver: Sample, returner: Sample): boolean {
  return read(rules, returner).intent.id === text && !read(rules, giver).learned.includes(text);
}

export function routeTaking(rules: Rules, sample: Sample): RuleMatch['route'] {
  return readRequest(rules, viewOf(rules, sample), undefined).route;
}

function routeText({ spec }: RuleMatch['route']): string {
  return spec.match.length > 0 ? `the route ${spec.match.join(', ')}` : 'the general rule';
}

function viewOf(rules: Rules, { request: { method, target, fields, body } }: Sample): RequestView {
  const bytes = Buffer.from(body ?? '', 'latin1');
  const header = (name: string) => fieldValue(fields, name);
  const websocket = header('upgrade')?.toLowerCase() === 'websocket';
  return new RequestView({ method, target, websocket, bodyBytes: bytes.length, header }, rules.bodyBytes, bytes);
}

function read(rules: Rules, sample: Sample): Reading {
  const view = viewOf(rules, sample);
  const match = readRequest(rules, view, undefined);
  const { reply } = sample;
  const header = (name: string) => fieldValue(reply.fields, name);
  const found = new ReplyMatch(rules, match, reply.status ?? 200);
  try {
    found.readHead({ header }, view, undefined);
    if (!/^text\/event-stream/i.test(header('content-type') ?? '')) found.readText(textOf(reply));
    // Like a front, this reads a stream only until it has named a session.
    else new EventReader((data, event) => found.named || found.readText(data, event)).push(textOf(reply));
    return { ...match, learned: found.ids, refused: match.intent.refused };
  } catch (error) {
    return { ...match, learned: [], refused: refusalIn(error) };
  }
}
