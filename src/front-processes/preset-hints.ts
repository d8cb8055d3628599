import { presetNames } from '../config/preset-files.js';
import { withPreset } from '../config/presets.js';
import type { Unread } from '../front/unread.js';
import { unquote } from '../rules/cookies.js';
import { compileMatch } from '../rules/paths.js';
import { decodeSignedCookie } from '../rules/signed.js';
import type { Log } from '../system/log.js';

/** The presets in which a request, given as `METHOD PATH`, ends a session and names it in a place of its own. */
function presetsThatName(request: string): string[] {
  const [method = '', path = ''] = request.split(' ');
  const matches = (text: string) => {
    const match = compileMatch(text);
    return match.methods?.includes(method) !== false && match.path(path) !== undefined;
  };
  return presetNames().filter((preset) =>
    withPreset({ preset }, '.', {}).routes?.some(({ role, id, match }) => role === 'end' && id && match.some(matches)),
  );
}

/** Says once for each name that replies carry sessions which no rule reads, and which preset would. */
export function presetHints(log: Log): (unread: Unread) => void {
  const said = new Set<string>();
  return ({ kind, name, value }) => {
    if (said.has(`${kind} ${name}`)) return;
    said.add(`${kind} ${name}`);
    if (kind === 'end') {
      const fitting = presetsThatName(value);
      const advice = fitting.length > 0 ? `Try sessions.preset: ${fitting.join(' or ')}` : 'Give that route an "id"';
      const problem = `${name} names no session, though this server seeds some, so it goes to any worker`;
      log.warn({}, `${problem} and its result may be wrong, unless the server keeps no state. ${advice}`);
      return;
    }
    if (kind === 'seed') {
      const advice = 'Unless the server keeps no sessions, check "learn" against a reply, and the route\'s "id"';
      log.warn({}, `the seed ${name} keeps succeeding, and neither it nor its reply names a session. ${advice}`);
      return;
    }
    const signed = kind === 'cookie' ? decodeSignedCookie(unquote(value)) : undefined;
    const fitting = presetNames().filter((preset) =>
      withPreset({ preset }, '.', {}).id?.some(
        (source) => source[kind] === name || (source.signed_cookie && signed?.at(source.signed_cookie)),
      ),
    );
    const rule = signed ? '{ signed_cookie: FIELD }, with the field that names the session' : `{ ${kind}: ${name} }`;
    const advice = fitting.length > 0 ? `Try sessions.preset: ${fitting.join(' or ')}` : `Try sessions.id: ${rule}`;
    log.warn(
      {},
      `replies keep setting the ${kind} ${name}, which no rule reads: if it names a session, its requests go to any worker. ${advice}`,
    );
  };
}
