// How a connection to `fleet.listen` begins: an HTTP upgrade in which each side proves that it has the secret.
import { createHmac, timingSafeEqual } from 'node:crypto';
import { headText } from '../proxy/fields.js';

/** Changes when two releases could no longer work together. */
export const PROTOCOL = 'session-gateway-fleet-1';
export const LINK_PATH = '/link';
export const TUNNEL_PATH = '/passage';
export const GUEST = 'x-ng-fleet-guest';
export const NONCE = 'x-ng-fleet-nonce';
export const PROOF = 'x-ng-fleet-proof';

/** The secret itself never crosses the network. */
export function proofOf(secret: string, ...parts: string[]): string {
  return createHmac('sha256', secret).update(JSON.stringify(parts)).digest('hex');
}

export function isProof(given: unknown, expected: string): boolean {
  const bytes = Buffer.from(String(given));
  return bytes.length === expected.length && timingSafeEqual(bytes, Buffer.from(expected));
}

export function upgradeHead(firstLine: string, fields: string[]): string {
  return headText(firstLine, ['connection', 'upgrade', 'upgrade', PROTOCOL, ...fields]);
}
