import { signedCookie } from '../fixtures/signing.cjs';

export const COOKIE = 'Counter___counter';
export const cookieFor = (id, secret = COOKIE) => `${COOKIE}=${signedCookie({ session_id: id }, secret)}`;

/** Gym's routes on one site, for sessions whose cookie holds their ID. */
export function gym(site) {
  const named =
    (path) =>
    (id, headers = {}) =>
      site.send(path, { json: { resources_session_id: id, episode_id: { rollout_id: 'r' } }, headers });
  const withCookie =
    (path, json) =>
    (id, headers = {}) =>
      site.send(path, { json, headers: { cookie: cookieFor(id), ...headers } });
  return {
    seed: named('/seed_session'),
    close: named('/close_session'),
    call: withCookie('/increment_counter', { count: 1 }),
    verify: withCookie('/verify', { expected_count: 1 }),
  };
}
