// Finds sessions that the rules do not know, from samples of the exchanges that name none.
//
// A worker that keeps state gives its client an ID, and the client brings that ID back. So a value that leaves in a
// reply and returns in a later request is a "link" between two routes, and each link is a rule that may be missing. The
// status does not matter, since a worker without the session often answers 200.
//
// Other values travel the same way, and are told apart like this:
// - A value that a client sent first, such as an API key that a reply repeats, was not given out by the worker.
// - A value that is given out twice, such as the ID of a build, does not belong to one session.
// - A read that lists things shows what exists already, such as the rows of a database.
// - A short value can match by chance, so it takes two different ones to make a link, and none that a read gave out.
//
// The latest values are kept as hashes. Rules are tried before they are suggested, so some whole samples are kept too, in
// memory only: the latest ones, and an example of each link.
import { LRUCache } from 'lru-cache';
import { hashId } from '../sessions/ids.js';
import { bytesOf, type Sample } from './sample.js';
import {
  isSessionName,
  looksRandom,
  mayBeId,
  mayHoldSession,
  type Place,
  replyValues,
  requestValues,
  segmentsOf,
  stemOf,
  type Value,
} from './values.js';

const REMEMBERED_VALUES = 20_000;
const MAX_LINKS = 64;
const KEPT_SAMPLES = 500;
const KEPT_BYTES = 4 * 1024 * 1024;
const MAX_ROUTE_LENGTH = 256;

export interface LinkEnd {
  /** Such as `GET /jobs/{id}/log`. Any other ID in the path stands as `*`. */
  readonly route: string;
  readonly place: Place;
}

export interface Link {
  /** Undefined if clients choose the value themselves, and only its name suggests a session. */
  readonly from: (LinkEnd & { readonly hadId: boolean }) | undefined;
  readonly to: LinkEnd;
  readonly shape: 'counter' | 'hex' | 'long' | 'other';
  /** The rules read the ID where it comes back, but do not learn it where it is given out. */
  readonly isUnlearned?: true;
}

/** The exchanges that show a link. */
export interface Example {
  /** Undefined if clients choose the value. */
  readonly giver: Sample | undefined;
  readonly returner: Sample;
}

/** What is known of a value: where a reply gave it out, as JSON, and in which sample, or why it is no ID of a worker's making. */
type Origin = { readonly from: string; readonly sample: number } | 'client' | 'common';

function shapeOf(text: string): Link['shape'] {
  if (/^\d{1,6}$/.test(text)) return 'counter';
  if (/^[\da-f-]{8,}$/.test(text)) return 'hex';
  return text.length >= 16 ? 'long' : 'other';
}

export class LinkFinder {
  readonly links = new Map<string, Link>();
  /** A link has none while its ID has only come back after the sample that gave it out was dropped. */
  readonly examples = new Map<Link, Example>();
  readonly #samples = new LRUCache<number, Sample>({
    max: KEPT_SAMPLES,
    maxSize: KEPT_BYTES,
    sizeCalculation: (sample) => bytesOf(sample) + 1,
  });
  #sampleCount = 0;
  readonly #origins = new LRUCache<string, Origin>({ max: REMEMBERED_VALUES });
  /** The hash of the first value of each link that needs a second. */
  readonly #unconfirmed = new LRUCache<string, string>({ max: 4 * MAX_LINKS });

  constructor(
    private readonly onLink: (link: Link) => void,
    /** Whether a request was refused as lost because this value of it was never learned, rather than by a real loss. */
    private readonly isUnlearned: (text: string, giver: Sample, returner: Sample) => boolean = () => false,
  ) {}

  get rememberedValues(): number {
    return this.#origins.size;
  }

  /** The latest samples and those of the examples. */
  get samples(): Sample[] {
    const ofExamples = [...this.examples.values()].flatMap(({ giver, returner }) => [giver ?? [], returner].flat());
    return [...new Set([...ofExamples, ...this.#samples.rvalues()])] as Sample[];
  }

  wasGivenOut(text: string): boolean {
    return typeof this.#origins.peek(hashId(text)) === 'object';
  }

  routeOf(sample: Sample): string {
    return routeOf(sample, [], undefined);
  }

  /** Gives the sample's route. */
  add(sample: Sample): string {
    this.#samples.set(++this.#sampleCount, sample);
    const sent = requestValues(sample).map((value) => ({ value, hash: hashId(value[0]) }));
    const issued = sent.filter(({ hash }) => typeof this.#origins.peek(hash) === 'object');
    const routeFor = (idSegment?: string) =>
      routeOf(
        sample,
        issued.map(({ value }) => value[0]),
        idSegment,
      );
    let hadId = false;
    for (const { value, hash } of sample.isRepeat ? [] : sent) {
      const [text, place] = value;
      const origin = this.#origins.get(hash);
      const to = () => ({ route: routeFor(place.kind === 'path' ? place.name : undefined), place });
      if (sample.isLost) {
        const giver = typeof origin === 'object' && this.#samples.peek(origin.sample);
        if (!giver || !looksRandom(text) || !this.isUnlearned(text, giver, sample)) continue;
        const link = { from: JSON.parse(origin.from), to: to(), shape: shapeOf(text), isUnlearned: true } as const;
        this.#note(link, undefined, sample, origin.sample);
      } else if (origin === undefined) {
        if (looksRandom(text) || isSessionName(place.name)) this.#origins.set(hash, 'client');
      } else if (typeof origin === 'object') {
        const from: NonNullable<Link['from']> = JSON.parse(origin.from);
        if (!isReturn(value, from)) continue;
        hadId = true;
        // A read that gives out an ID may only be showing what every worker could.
        const isRead = from.route.startsWith('GET ') && from.place.kind === 'json';
        const isSure = (looksRandom(text) || place.signedField !== undefined) && !isRead;
        this.#note({ from, to: to(), shape: shapeOf(text) }, isSure ? undefined : hash, sample, origin.sample);
      } else if (origin === 'client' && place.kind !== 'cookie' && isSessionName(place.name) && mayBeId(value)) {
        this.#note({ from: undefined, to: to(), shape: shapeOf(text) }, hash, sample);
      }
    }
    const route = routeFor();
    // Without all of the request, nothing shows whether the reply only repeats it.
    if (sample.request.body !== null) this.#rememberReply(sample, new Set(sent.map(({ hash }) => hash)), route, hadId);
    return route;
  }

  #rememberReply(sample: Sample, seen: Set<string>, route: string, hadId: boolean): void {
    for (const [text, place] of replyValues(sample).filter(mayBeId)) {
      const hash = hashId(text);
      const isListed = sample.request.method === 'GET' && place.kind === 'json' && /(^|\.)0(\.|$)/.test(place.name);
      if (isListed || seen.has(hash) || (looksRandom(text) && sample.request.body?.includes(text))) continue;
      seen.add(hash);
      const origin = this.#origins.get(hash);
      // JSON is a copy. A slice of the sample's text would keep all of that text in memory.
      const from = JSON.stringify({ route, place, hadId });
      if (origin === undefined) this.#origins.set(hash, { from, sample: this.#sampleCount });
      // Each worker counts from 1, so a counter's value is given out many times.
      else if (typeof origin === 'object' && origin.from === from && !sample.isRepeat && shapeOf(text) !== 'counter')
        this.#origins.set(hash, 'common');
    }
  }

  /** With `unsureHash`, the link counts only once it has been seen with another value too. */
  #note(link: Link, unsureHash: string | undefined, returner: Sample, giverNumber = 0): void {
    const { from, to } = link;
    // A cookie comes back on every route.
    const key = hashId(
      to.place.kind === 'cookie' ? `cookie ${to.place.name}` : JSON.stringify([from?.route, from?.place, to]),
    );
    const giver = this.#samples.peek(giverNumber);
    const keepExample = (shown: Link) => {
      if ((giver || !from) && !this.examples.has(shown)) this.examples.set(shown, { giver, returner });
    };
    const known = this.links.get(key);
    if (known) keepExample(known);
    if (known || this.links.size >= MAX_LINKS) return;
    if (unsureHash !== undefined && (this.#unconfirmed.get(key) ?? unsureHash) === unsureHash) {
      this.#unconfirmed.set(key, unsureHash);
      return;
    }
    const copy = structuredClone(link);
    this.links.set(key, copy);
    keepExample(copy);
    this.onLink(copy);
  }
}

/** A short value must come from a request that could have made it, and come back in a path or under its own name. */
function isReturn([text, place]: Value, from: LinkEnd): boolean {
  if (!mayHoldSession(place) || (place.kind === 'cookie' && from.place.kind !== 'cookie' && !looksRandom(text)))
    return false;
  if (looksRandom(text)) return true;
  const lastWord = ({ name }: Place) =>
    name
      .split('.')
      .at(-1)
      ?.toLowerCase()
      .replace(/^x-|[-_]/g, '') ?? '';
  if (from.route.startsWith('GET ') && (place.kind === 'path' || from.place.kind === 'json')) return false;
  return place.kind === 'path' || lastWord(place).endsWith(lastWord(from.place));
}

function routeOf({ request }: Sample, knownIds: string[], idSegment: string | undefined): string {
  const segments = segmentsOf(request.target).map((segment, index) => {
    const stem = stemOf(segment);
    if (String(index) === idSegment) return `{id}${/\.[a-z][a-z\d]{1,4}$/.exec(segment)?.[0] ?? ''}`;
    const isId = looksRandom(stem) || /^\d+$/.test(stem) || knownIds.includes(stem);
    return isId || !/^[\w.~@:=%-]{0,64}$/.test(segment) ? '*' : segment;
  });
  return `${request.method} /${segments.join('/')}`.slice(0, MAX_ROUTE_LENGTH);
}
