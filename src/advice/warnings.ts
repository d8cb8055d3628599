// Tells the operator, once each, of signs that the rules miss some sessions, and answers `suggest`.

import type { Config } from '../config/config.js';
import type { IdleRule } from '../front/idle-rules.js';
import { compileRules, type Rules } from '../rules/rules.js';
import type { RuleSpec } from '../rules/schema.js';
import type { Log } from '../system/log.js';
import { type Link, type LinkEnd, LinkFinder } from '../watcher/links.js';
import type { Sample } from '../watcher/sample.js';
import { FittingPresets } from './fitting-presets.js';
import { isOAuth, returnsOf, routable, rulesFor, type SuggestedRules } from './suggest.js';
import { isUnlearned, Trial } from './trial.js';

export interface Suggestion {
  readonly rules: SuggestedRules;
  /** What the rules are based on, and what they cannot mend. */
  readonly notes: string[];
  /** A gateway of an earlier release leaves this out. */
  readonly returns?: ReturnType<typeof returnsOf>;
}

/** What some rules did with the samples. */
export interface Verdict {
  /** The traffic that the rules would surely get wrong. */
  readonly unrouted: string[];
  /** What the samples cannot settle. */
  readonly doubts: string[];
}

const MAX_WARNINGS_OF_WASTE = 16;
const KIND_WORDS = {
  path: '',
  query: 'parameter',
  header: 'header',
  cookie: 'cookie',
  json: 'field',
  form: 'form field',
};
const OAUTH_ADVICE =
  'This looks like OAuth, whose clients and tokens every worker must know. No rule can route them: keep them in a database';
const COUNTER_NOTE =
  'These IDs look like counters. If each worker counts for itself, two will give out the same ID, and the second reply ' +
  'is refused. Make the IDs random.';
const SEED_NOTE =
  'Use these rules only if each worker keeps these IDs in its own memory, and not in a database. A request that names no ' +
  "ID, such as a listing or a look-up by name, will still go to any worker, and see only that worker's share.";

function placeText({ place }: LinkEnd): string {
  return place.kind === 'path' ? 'the path' : `the ${KIND_WORDS[place.kind]} ${place.name}`;
}

function linkText({ from, to }: Link): string {
  return from
    ? `${from.route} gives out an ID in ${placeText(from)}, which comes back in ${placeText(to)} of ${to.route}`
    : `${to.route} keeps bringing IDs in ${placeText(to)}, which no reply was seen to give out`;
}

export class Warnings {
  /** By what each is about. */
  readonly #warnings = new Map<string, string>();
  readonly #logged = new Set<string>();
  #finder = this.#newFinder();
  #compiled: Rules | undefined;
  readonly #fitting: FittingPresets;
  #recognized: { preset: string; note: string } | undefined;

  constructor(
    private readonly log: Log,
    private readonly configInForce: () => Config,
  ) {
    this.#fitting = new FittingPresets(log);
  }

  list(): string[] {
    return [...this.#warnings.values()];
  }

  /** The rules have changed, so what was missing may not be any more. */
  forget(): void {
    this.#finder = this.#newFinder();
    this.#compiled = undefined;
    this.#recognized = undefined;
    this.#warnings.clear();
  }

  onSample(sample: Sample): void {
    // The other links of a known kind of server would only repeat the same advice.
    if (this.#recognized) return;
    const route = this.#finder.add(sample);
    // Crawlers ask any server for well-known paths.
    const preset = sample.isUnmatched && sample.reply.status !== 404 ? this.#fitting.forRoute(route) : undefined;
    if (preset === undefined || preset === this.configInForce().preset) return;
    const note = `${route} belongs to a kind of server that keeps sessions in memory`;
    this.#recognized = { preset, note };
    this.#warn(route, `${note}, and names no session, so it goes to any worker. Try sessions.preset: ${preset}`);
  }

  onIdleRule({ kind, match, request }: IdleRule): void {
    if (kind === 'process') {
      const advice = 'If such requests may share a process, give them a route with "role: stateless"';
      if (this.#warnings.size < MAX_WARNINGS_OF_WASTE)
        this.#warn(`waste ${request}`, `${request} keeps costing a process, and starts no session. ${advice}`);
    } else if (kind === 'end') {
      const fitting = this.#fitting.forEnd(request);
      const advice = fitting.length > 0 ? `Try sessions.preset: ${fitting.join(' or ')}` : 'Give that route an "id"';
      const problem = `${match} names no session, though this server seeds some, so it goes to any worker`;
      this.#warn(match, `${problem} and its result may be wrong, unless the server keeps no state. ${advice}`);
    } else {
      const advice = 'Unless the server keeps no sessions, check "learn" against a reply, and the route\'s "id"';
      this.#logOnce(
        match,
        `the seed ${match} keeps succeeding, and neither it nor its reply names a session. ${advice}`,
      );
    }
  }

  onUntrustedProxy(address: string): void {
    this.#logOnce(
      'untrusted proxy',
      `a request from ${address} has X-Forwarded fields, which are dropped, so the app sees neither the client's ` +
        `address nor HTTPS, and may redirect to http://. If that is your proxy, set trusted_proxies: ["${address}"]`,
    );
  }

  suggest(): Suggestion {
    if (this.#recognized) return { rules: { preset: this.#recognized.preset }, notes: [`${this.#recognized.note}.`] };
    const links = [...this.#finder.links.values()];
    const preset = links.map((link) => this.#presetFor(link)).find(Boolean);
    const others = links.filter((link) => preset === undefined || this.#presetFor(link) !== preset);
    const notes = links.map((link) => `${linkText(link)}.${isOAuth(link) ? ` ${OAUTH_ADVICE}.` : ''}`);
    if (others.some(({ from, shape }) => from && shape === 'counter')) notes.push(COUNTER_NOTE);
    const rules = rulesFor(others);
    if (rules.routes?.some(({ learn }) => learn)) notes.push(SEED_NOTE);
    return { rules: { ...(preset && { preset }), ...rules }, notes, returns: returnsOf(others) };
  }

  tryRules(spec: RuleSpec): Verdict {
    const finder = this.#finder;
    const { samples } = finder;
    const trial = new Trial(compileRules(spec, this.configInForce().ruleOptions), this.#rulesInForce, samples);
    const [unrouted, doubts] = [new Set<string>(), new Set<string>()];
    for (const link of routable([...finder.links.values()])) {
      const example = finder.examples.get(link);
      const why = example && trial.whyUnrouted(example);
      if (why) unrouted.add(`${linkText(link)}, but ${why}`);
      if (!example) doubts.add(`${linkText(link)}. That reply is no longer kept, so this was not tried`);
    }
    for (const sample of samples) {
      const { harm, doubt } = trial.harmTo(sample, (id) => finder.wasGivenOut(id));
      if (harm) unrouted.add(`${finder.routeOf(sample)} works now, but ${harm}`);
      if (doubt) doubts.add(`${finder.routeOf(sample)} ${doubt}`);
    }
    return { unrouted: [...unrouted], doubts: [...doubts] };
  }

  #newFinder(): LinkFinder {
    return new LinkFinder(
      (link) => this.#onLink(link),
      (...shown) => isUnlearned(this.#rulesInForce, ...shown),
    );
  }

  get #rulesInForce(): Rules {
    const { rules, ruleOptions } = this.configInForce();
    this.#compiled ??= compileRules(rules, ruleOptions);
    return this.#compiled;
  }

  #presetFor(link: Link): string | undefined {
    const preset = this.#fitting.forLink(link, this.#finder.examples.get(link));
    return preset === this.configInForce().preset ? undefined : preset;
  }

  #onLink(link: Link): void {
    const preset = this.#presetFor(link);
    const effect = link.isUnlearned
      ? 'learns it, so those requests are refused as lost'
      : 'reads it, so those requests go to any worker';
    const problem = `${linkText(link)}. No rule ${effect}`;
    const rules = preset ? `Try sessions.preset: ${preset}` : `Try sessions: ${JSON.stringify(rulesFor([link]))}`;
    const more =
      'Run "session-gateway suggest" for all the rules, or make the route stateless if any worker can serve it';
    const subject = link.to.place.kind === 'cookie' ? problem : `${link.from?.route} > ${link.to.route}`;
    this.#warn(subject, `${problem}. ${isOAuth(link) ? OAUTH_ADVICE : `${more}. ${rules}`}`);
  }

  /** For what may be right as it is, and so does not belong in `status`. */
  #logOnce(subject: string, text: string): void {
    if (!this.#logged.has(subject)) this.log.warn({}, text);
    this.#logged.add(subject);
  }

  #warn(subject: string, text: string): void {
    if (this.#warnings.has(subject)) return;
    this.#warnings.set(subject, text);
    this.log.warn({}, text);
  }
}
