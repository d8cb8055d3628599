// The gateway answers health routes itself, so that a load balancer's checks cost no worker anything.
import type { Route } from '../rules/rules.js';
import type { OwnReply } from '../rules/spell-refusal.js';

const fields = ['content-type', 'application/json', 'cache-control', 'no-store'];
const WELL = { status: 200, fields, body: '{"status":"ok"}' };
const NOT_READY = { status: 503, fields: [...fields, 'retry-after', '1'], body: '{"status":"no worker is ready"}' };

export function isHealthRoute({ spec }: Route): boolean {
  return spec.role === 'health' || spec.role === 'live';
}

export function healthAnswer({ spec }: Route, isReady: boolean): OwnReply {
  return isReady || spec.role === 'live' ? WELL : NOT_READY;
}
