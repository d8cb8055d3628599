// rules.json: how the gateway that holds the sessions reads requests, so that the next one can tell whether it would
// read them differently.
//
// The file holds the rules with their preset merged in. A new release may change its built-in presets, and that is no
// mistake of the user's. So the file also holds the built-in preset as it was, and a difference counts only if it remains
// when today's version of that preset is put in its place.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../config/config.js';
import { keysThatRename, type Naming } from '../config/naming.js';
import { DEFAULT_PRESET, presetNames, presetPath } from '../config/preset-files.js';
import { withPreset } from '../config/presets.js';
import { compileRules } from '../rules/rules.js';
import { readIfPresent } from '../system/files.js';
import { KeptFile } from '../system/kept-file.js';
import { type Log, messageOf } from '../system/log.js';
import { storedCookieName } from './cookie-name.js';

const VERSION = 1;

interface Stored {
  readonly version: number;
  readonly preset: string;
  /** As configured. A learned name has a file of its own. */
  readonly cookie?: string;
  readonly gateway_cookie?: string;
  readonly rules: Naming;
  /** The preset's own rules, if it is a built-in one. */
  readonly built_in?: Naming;
  /** A hash of all the built-in presets. */
  readonly presets: string;
}

function namingOf({ id, normalize, routes, prefixes }: Naming): Naming {
  // A refusal's spelling has no part in naming, and may hold a value from the environment.
  return JSON.parse(
    JSON.stringify({ id, normalize, routes: routes?.map(({ refusals, ...route }) => route), prefixes }),
  );
}

function builtIn(preset: string): Naming | undefined {
  if (preset === 'none') return {};
  return presetNames().includes(preset) ? namingOf(withPreset({ preset }, '.', process.env)) : undefined;
}

function hashOfPresets(): string {
  const directory = dirname(presetPath(DEFAULT_PRESET, '.'));
  const files = fs
    .readdirSync(directory, { recursive: true, encoding: 'utf8' })
    .filter((file) => file.endsWith('.yaml'));
  return files
    .sort()
    .reduce((hash, file) => hash.update(fs.readFileSync(join(directory, file))), createHash('sha256'))
    .digest('hex');
}

/** The same rules, had they been merged into `after` instead of `before`. */
function rebase(rules: Naming, before: Naming, after: Naming): Naming {
  const pick = <Key extends 'id' | 'normalize' | 'prefixes'>(key: Key) =>
    (isDeepStrictEqual(rules[key], before[key]) ? after : rules)[key];
  const { routes = [] } = rules;
  const own = routes.slice(0, routes.length - (before.routes?.length ?? 0));
  return {
    id: pick('id'),
    normalize: pick('normalize'),
    prefixes: pick('prefixes'),
    routes: [...own, ...(after.routes ?? [])],
  };
}

export class RulesRecord {
  readonly #file: KeptFile;

  constructor(
    runtimeDir: string,
    private readonly log: Log,
  ) {
    this.#file = new KeptFile(join(runtimeDir, 'rules.json'));
  }

  /** The keys in which `config` names sessions differently from the last gateway. None if that one left no record. */
  keysChangedIn(config: Config): string[] {
    const text = readIfPresent(this.#file.path);
    if (text === undefined) return [];
    const learnedCookie = storedCookieName(config.runtimeDir);
    const presets = hashOfPresets();
    try {
      const stored: Stored = JSON.parse(text);
      if (stored.version !== VERSION) throw new Error('it is from another release');
      let keys = keysThatRename(stored.rules, config.rules);
      if (keys.length > 0 && stored.presets !== presets) keys = this.#usersOwn(keys, stored, config);
      if (keys.length > 0 && stored.preset !== config.preset) keys = ['sessions.preset'];
      const { gatewayCookie = stored.gateway_cookie } = config.ruleOptions;
      if ((stored.gateway_cookie ?? gatewayCookie) !== gatewayCookie)
        keys = [...keys, `sessions.gateway_cookie_name (from ${stored.gateway_cookie})`];
      const cookie = stored.cookie ?? learnedCookie;
      const isRenamed = cookie !== undefined && (config.cookieName ?? learnedCookie ?? cookie) !== cookie;
      return isRenamed && compileRules(stored.rules, config.ruleOptions).readsSignedCookie
        ? [...keys, 'sessions.cookie']
        : keys;
    } catch (error) {
      this.log.warn({}, `cannot compare the rules with those in ${this.#file.path}: ${messageOf(error)}`);
      return [];
    }
  }

  /** Throws only if the presets cannot be read. A write that fails is left to `restore`. */
  save({ preset, cookieName: cookie, rules, ruleOptions }: Config): void {
    const stored: Stored = {
      version: VERSION,
      preset,
      cookie,
      gateway_cookie: ruleOptions.gatewayCookie,
      rules: namingOf(rules),
      built_in: builtIn(preset),
      presets: hashOfPresets(),
    };
    this.#file.set(`${JSON.stringify(stored)}\n`);
  }

  restore(): void {
    this.#file.restore();
  }

  /** Of the keys that differ after an upgrade, those that the new release's presets do not account for. */
  #usersOwn(keys: string[], stored: Stored, config: Config): string[] {
    const today = builtIn(stored.preset);
    if (stored.built_in && today) return keysThatRename(rebase(stored.rules, stored.built_in, today), config.rules);
    if (stored.preset !== config.preset) return keys;
    // A preset file can build on a built-in preset, and the merged rules do not show which part is whose.
    this.log.warn({}, `${keys.join(', ')} changed, in ${config.preset} or in this release's presets`);
    return [];
  }
}
