// What operators and clients are told about a store that cannot be used as it is.
import type { FleetSettings } from '../config/fleet-settings.js';
import { refusal } from '../sessions/refusals.js';

const FORBIDDEN = /NOPERM|ACL failure|user executing the script|unknown (\w+ )?command/i;
const BAD_SETTINGS = /^(WRONGPASS|NOAUTH)|invalid password|DB index|certificate/;
const CLUSTER = /cluster mode|cluster node|^(MOVED|CROSSSLOT|CLUSTERDOWN)/;

export const UNDECIDED = refusal(
  'unavailable',
  "The fleet's store is out of reach or refuses commands, or hosts are still publishing their sessions to it, " +
    'so nobody can say yet whether this session is new or lost. Nothing was sent; try again.',
);
export const STORE_FULL = refusal(
  'unavailable',
  "The fleet's store is full (maxmemory), so it cannot record a new session. Nothing was sent; try again.",
);
export const UNRECORDED = refusal(
  'unavailable',
  "The worker's reply names a new session that the fleet's store cannot record now, so it was withheld. Try again.",
);
export const NO_ROOM_TO_RECORD = refusal(
  'unavailable',
  "The worker's reply names a new session, and was withheld since the fleet's store is full (maxmemory). Try again.",
);

export const FULL =
  "the fleet's store (fleet.store) is at its maxmemory, so no new session can start until others are over. " +
  'Raise its maxmemory';
export const NO_SCAN =
  "the fleet's store forbids SCAN, so the IDs of hosts that are gone will stay in it. Give its user +scan";

export function evicting(policy: string): string {
  return (
    `the fleet's store (fleet.store) has maxmemory-policy ${policy} and may drop the fleet's keys, ` +
    'so every host is asked about each unknown ID. Set maxmemory-policy noeviction'
  );
}

/** What to do about an error of the store. Undefined if waiting may mend it. */
export function fixFor(error: string, { name, store }: FleetSettings): string | undefined {
  if (FORBIDDEN.test(error)) {
    const keys = `~session-gateway:${name} ~session-gateway:${name}:*`;
    return `Give its user the ACL rules ${keys} +@read +@write +eval +evalsha +info +time +select`;
  }
  // Sentinel names the new primary by itself.
  if (error.includes('READONLY')) return store.sentinels ? undefined : 'Name the primary in fleet.store, not a replica';
  if (/sentinels are unreachable.*(WRONGPASS|NOAUTH)/.test(error)) return 'Check fleet.sentinel_password';
  if (error.includes('certificate required'))
    return 'The gateway shows it no certificate, so set its tls-auth-clients to no';
  if (BAD_SETTINGS.test(error)) return 'Check fleet.store';
  return CLUSTER.test(error) ? 'Name a server that is no cluster in fleet.store' : undefined;
}
