// Checks the `fleet` section, and applies its defaults.
import { X509Certificate } from 'node:crypto';
import { unescape as decodePercents } from 'node:querystring';
import { checkServerIdentity } from 'node:tls';
import type { Address, TcpAddress } from '../sessions/worker.js';
import { readAuthority, readCertificate } from './certificate.js';
import type { FleetSettings, StoreSettings } from './fleet-settings.js';
import { problemAt } from './problems.js';
import type { ConfigFile } from './schema.js';

type Section = NonNullable<ConfigFile['fleet']>;

const SHORTEST_LEASE_MS = 1000;

export function resolveFleet({ fleet, workers }: ConfigFile, baseDir: string): FleetSettings | undefined {
  if (!fleet) return undefined;
  if (workers?.socket_dir !== undefined) {
    throw problemAt('fleet', 'cannot go with attach mode (workers.socket_dir), where the workers acquire sessions');
  }
  const listen = requireTcp('fleet.listen', fleet.listen);
  const advertise = fleet.advertise ? requireTcp('fleet.advertise', fleet.advertise) : listen;
  if (/^[0:.]+$/.test(advertise.host)) {
    const fix = fleet.advertise ? 'Name one' : 'Name one here, or in fleet.advertise';
    throw problemAt(
      `fleet.${fleet.advertise ? 'advertise' : 'listen'}`,
      `is no address that other hosts could dial. ${fix}`,
    );
  }
  const leaseMs = fleet.lease ?? 15_000;
  if (leaseMs < SHORTEST_LEASE_MS) throw problemAt('fleet.lease', 'must be at least 1s');
  const tls = fleet.tls && {
    ...readCertificate('fleet.tls', fleet.tls, baseDir),
    ca: readAuthority('fleet.tls.ca', fleet.tls.ca, baseDir),
  };
  return {
    name: fleet.name ?? 'default',
    store: storeOf(fleet, baseDir),
    listen,
    advertise,
    secret: fleet.secret,
    leaseMs,
    drainOnSignalMs: Number.isFinite(fleet.drain_on_signal) ? fleet.drain_on_signal : undefined,
    tls,
  };
}

export function fleetWarnings({ secret, tls, advertise: { host } }: FleetSettings): string[] {
  const warnings = secret.length < 16 ? ['fleet.secret: it is short enough to guess. Try: openssl rand -hex 32'] : [];
  if (tls && checkServerIdentity(host, new X509Certificate(tls.cert).toLegacyObject()))
    warnings.push(`fleet.tls.cert: it is not for ${host}, so no other host can link to this one`);
  return warnings;
}

function requireTcp(key: string, address: Address): TcpAddress {
  if ('path' in address || address.port === 0) throw problemAt(key, 'must be HOST:PORT, with a port other than 0');
  return address;
}

/** An error's message never repeats the URL, which may hold a password. */
function storeOf(fleet: Section, baseDir: string): StoreSettings {
  const text = fleet.store.includes('://') ? fleet.store : `redis://${fleet.store}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (
    !url?.hostname ||
    !/^(redis|valkey)s?:$/.test(url.protocol) ||
    !/^\/?\d*$/.test(url.pathname) ||
    url.search ||
    url.hash
  ) {
    throw problemAt(
      'fleet.store',
      'must look like redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS. ' +
        'Put a password that has / ? or # in fleet.store_password',
    );
  }
  const isSecure = /(rediss|valkeys):/.test(url.protocol);
  if (fleet.store_ca !== undefined && !isSecure)
    throw problemAt('fleet.store_ca', 'needs TLS: write rediss:// in fleet.store');
  return {
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port || 6379),
    database: Number(url.pathname.slice(1)),
    username: decodePercents(url.username) || undefined,
    password: fleet.store_password ?? (decodePercents(url.password) || undefined),
    tls: isSecure ? { ca: readAuthority('fleet.store_ca', fleet.store_ca, baseDir) } : undefined,
    sentinels: fleet.sentinels?.map((address) => requireTcp('fleet.sentinels', address)),
    sentinelPassword: fleet.sentinel_password,
  };
}
