import { hash, randomBytes } from 'node:crypto';
import { remembering } from './remember.js';

export const OWNER_HEADER = 'x-ng-session-owner';
export const RECOVERED_HEADER = 'x-ng-gateway-recovered';
export const ERROR_HEADER = 'x-ng-gateway-error';
/** Starts the ID that the gateway makes up for a WebSocket that names no session. No client can come back with it. */
export const NAMELESS_PREFIX = 'stream:';

/** The name of an ID's owner file, and its key in every table. */
export const hashId = remembering((id) => hash('sha256', id));

/** What is kept of an inner ID. It is short, since one owner file holds all those of a session. */
export function hashInnerId(id: string): string {
  return hash('sha256', id, 'base64url').slice(0, 16);
}

/** What logs show of a session, since the ID itself can be a credential. */
export function shortHash(idHash: string): string {
  return idHash.slice(0, 12);
}

export function randomId(): string {
  return randomBytes(16).toString('hex');
}

export function isWorkerId(text: string): boolean {
  return /^[0-9a-f]{32}$/.test(text);
}

export function isIdHash(text: string): boolean {
  return /^[0-9a-f]{64}$/.test(text);
}

export function isHashStart(text: string): boolean {
  return /^[0-9a-f]{6,64}$/.test(text);
}
