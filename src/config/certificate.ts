import { X509Certificate } from 'node:crypto';
import fs from 'node:fs';
import { resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { messageOf } from '../system/log.js';
import { problemAt } from './problems.js';

function read(baseDir: string, path: string): string {
  return fs.readFileSync(resolve(baseDir, path), 'utf8');
}

export function readCertificate(
  key: string,
  paths: { cert: string; key: string },
  baseDir: string,
): { cert: string; key: string } {
  try {
    const pems = { cert: read(baseDir, paths.cert), key: read(baseDir, paths.key) };
    createSecureContext(pems);
    return pems;
  } catch (error) {
    throw problemAt(key, `needs a PEM certificate and its key: ${messageOf(error)}`);
  }
}

export function readAuthority(key: string, path: string | undefined, baseDir: string): string | undefined {
  if (path === undefined) return undefined;
  try {
    const pem = read(baseDir, path);
    // TLS accepts any text as an authority, and then trusts no peer. Parsing it here shows the mistake.
    new X509Certificate(pem);
    return pem;
  } catch (error) {
    throw problemAt(key, `needs a PEM certificate: ${messageOf(error)}`);
  }
}
