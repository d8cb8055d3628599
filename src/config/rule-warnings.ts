// Rules that are valid, and probably do not say what was meant.
import type { Rules } from '../rules/rules.js';
import type { SessionSettings } from './schema.js';

/** `own` is what the file itself says, without its preset. */
export function ruleWarnings(own: SessionSettings | undefined, rules: Rules): string[] {
  const warnings: string[] = [];
  if (own?.cookie !== undefined && !rules.readsSignedCookie) {
    warnings.push('sessions.cookie: no rule reads a signed cookie, so it has no effect. Is sessions.preset right?');
  }
  // With a preset or sources of its own, the file has said where sessions are named.
  if (own?.id !== undefined || !['none', 'header', undefined].includes(own?.preset)) return warnings;
  const text = JSON.stringify(rules.spec);
  for (const [index, { match, role, id }] of own?.routes?.entries() ?? []) {
    const name = /\{(\w+)\}/.exec(match.join())?.[1];
    const needsId = id === undefined && ['use', 'end', 'close'].includes(role) && !match.join().includes('{id}');
    if (!needsId || name === undefined || text.includes(`{path.${name}`)) continue;
    warnings.push(`sessions.routes[${index}]: {${name}} names no session. If it should, write {id} in its place`);
  }
  return warnings;
}
