// The roles that a route can have, and what follows from each.
//
// A new role is a row in this table, from which the schema, the compiled routes and the warnings about rules all read.
// `intent`, `id` and `answeredByGateway` decide how a request is handled. The other traits only serve the warnings.
// If the role needs more than an intent's role and an ID, `completeIntent` in read-request.ts adds that to the intent.
import type { Role } from '../sessions/intent.js';

interface RoleTraits {
  /** The role of the request's intent. A request that ignores sessions is a `use` with no ID. */
  readonly intent: Role;
  /** Session IDs are read from the request and its reply. With `needed`, the role is pointless without an ID. */
  readonly id?: 'needed' | 'optional';
  /** The request is a call on its session, which can be lost if the call is interrupted. */
  readonly isCall?: true;
  /** The route's `success` decides whether the request took effect. */
  readonly judgedByReply?: true;
  /** The route's `owns` can give the worker a key for later requests to follow. */
  readonly ownsKey?: true;
  /** The request is a health check, which the gateway can answer without a worker. */
  readonly answeredByGateway?: true;
}

const TABLE = {
  seed: { intent: 'seed', id: 'optional', judgedByReply: true, ownsKey: true },
  use: { intent: 'use', id: 'needed', isCall: true, ownsKey: true },
  end: { intent: 'end', id: 'needed', isCall: true, judgedByReply: true, ownsKey: true },
  close: { intent: 'close', id: 'needed', judgedByReply: true, ownsKey: true },
  stateless: { intent: 'use', ownsKey: true },
  follow: { intent: 'follow' },
  group: { intent: 'use' },
  pinned: { intent: 'use' },
  coordinated: { intent: 'coordinated', id: 'optional', isCall: true, ownsKey: true },
  health: { intent: 'use', answeredByGateway: true },
  live: { intent: 'use', answeredByGateway: true },
} as const;

export type RouteRole = keyof typeof TABLE;
export const ROLES: Record<RouteRole, RoleTraits> = TABLE;

/** Whether the route's requests form groups. */
export function isGrouped({ role, key }: { role: RouteRole; key?: string }): boolean {
  return role === 'group' || (role === 'pinned' && key !== undefined);
}
