// Which built-in preset would route what the gateway has seen. The presets' own files tell; no code knows one by name.
import { presetNames } from '../config/preset-files.js';
import { recognizedRoutes, withPreset } from '../config/presets.js';
import { compileMatch, type Match } from '../rules/paths.js';
import { compileRules, type Route, type Rules, UNUSED_OPTIONS } from '../rules/rules.js';
import type { ReplySource, RequestSource } from '../rules/schema.js';
import { type Log, messageOf } from '../system/log.js';
import type { Example, Link, LinkEnd } from '../watcher/links.js';
import type { Sample } from '../watcher/sample.js';
import { routeTaking } from './trial.js';

interface Preset {
  readonly name: string;
  readonly rules: Rules;
}

/** `route` is a method and a path. */
function matches({ methods, path }: Match, route: string): boolean {
  const [method = '', target = ''] = route.split(' ');
  return methods?.includes(method) !== false && path(target) !== undefined;
}

/**
 * Whether any of the preset's routes that could take this end's requests reads its place. Only a sample of those
 * requests can show that they do not meet a route's `when`.
 */
function reads(
  { rules }: Preset,
  { route, place }: LinkEnd,
  sample: Sample | undefined,
  sourcesOf: (route: Route) => (RequestSource & ReplySource)[],
) {
  const readsPlace = (source: RequestSource & ReplySource) =>
    place.signedField === undefined
      ? source[place.kind] === place.name && source.event === place.event
      : source.signed_cookie === place.signedField;
  const meetsCondition = (each: Route) => !each.spec.when || !sample || routeTaking(rules, sample) === each;
  const candidates = rules.routes.filter(
    (each) => each.matches.some((match) => matches(match, route)) && meetsCondition(each),
  );
  return [...candidates, rules.fallback].some((each) => sourcesOf(each).some(readsPlace));
}

/** Reading all the presets' rules holds requests up for a moment, so it waits until a rule is seen to be missing. */
export class FittingPresets {
  #recognized: { name: string; routes: Match[] }[] | undefined;
  #compiled: Preset[] | undefined;

  constructor(private readonly log: Log) {}

  /** The preset for the kind of server that alone has this route. */
  forRoute(route: string): string | undefined {
    this.#recognized ??= this.#readEach((name) => ({ name, routes: recognizedRoutes(name).map(compileMatch) }));
    return this.#recognized.find(({ routes }) => routes.some((match) => matches(match, route)))?.name;
  }

  /** A preset that learns the ID where it is given out, and reads it where it comes back. */
  forLink({ from, to }: Link, example: Example | undefined): string | undefined {
    // Any server may have a field such as `result.id`, so that tells nothing of its kind.
    if (from?.place.kind === 'json' && /^(\w+\.)?id$/.test(from.place.name)) return undefined;
    const fits = (preset: Preset) =>
      from !== undefined &&
      reads(preset, from, example?.giver, (route) => [...route.headLearners, ...route.bodyLearners]) &&
      reads(preset, to, example?.returner, (route) => route.sources.map(({ spec }) => spec));
    return this.#presets.find(fits)?.name;
  }

  /** The presets in which this request ends a session, and names it in a place of its own. */
  forEnd(route: string): string[] {
    const isEnd = ({ spec, matches: all }: Route) =>
      spec.role === 'end' && spec.id && all.some((each) => matches(each, route));
    return this.#presets.filter(({ rules }) => rules.routes.some(isEnd)).map(({ name }) => name);
  }

  /** Those with the fewest routes assume the least about the app, and so come first. */
  get #presets(): Preset[] {
    this.#compiled ??= this.#readEach((name) => ({
      name,
      rules: compileRules(withPreset({ preset: name }, '.', {}), UNUSED_OPTIONS),
    })).sort((a, b) => a.rules.routes.length - b.rules.routes.length);
    return this.#compiled;
  }

  #readEach<Item>(read: (name: string) => Item): Item[] {
    try {
      return presetNames().map(read);
    } catch (error) {
      // An upgrade may have replaced the files. Advice is not worth a failure.
      this.log.warn({}, `cannot read the presets, so none will be suggested: ${messageOf(error)}`);
      return [];
    }
  }
}
