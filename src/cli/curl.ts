// Reads a request from curl's options, so that a curl command can be pasted after `explain`.
import fs from 'node:fs';
import type { Argv } from 'yargs';
import { fieldValue } from '../proxy/fields.js';
import type { RequestHead } from '../rules/request-view.js';
import { textOption } from './options.js';

/** Common options of curl that do not change what the rules read. */
const IGNORED = ['s', 'S', 'i', 'v', 'k', 'L', 'N', 'compressed'];

export function curlOptions<Options>(yargs: Argv<Options>) {
  const repeatable = (alias: string, describe: string) =>
    ({ alias, type: 'string', array: true, nargs: 1, describe }) as const;
  const ignored = { type: 'boolean', hidden: true } as const;
  const body = { type: 'string', nargs: 1, hidden: true } as const;
  return yargs
    .positional('words', {
      type: 'string',
      array: true,
      demandOption: true,
      describe: 'An optional method, and a URL or path',
    })
    .option('request', { ...textOption('The method'), alias: 'X' })
    .option('header', repeatable('H', 'NAME: VALUE'))
    .option('cookie', repeatable('b', 'NAME=VALUE'))
    .option('data', repeatable('d', 'The body, or @FILE'))
    .options({ 'data-raw': body, 'data-binary': body })
    .options(Object.fromEntries(IGNORED.map((name) => [name, ignored])) as Record<never, typeof ignored>);
}

interface CurlOptions {
  words: string[];
  request?: string;
  header?: string[];
  cookie?: string[];
  data?: string[];
  'data-raw'?: string;
  'data-binary'?: string;
}

function bodyOf(options: CurlOptions): Buffer | undefined {
  if (options['data-raw'] !== undefined) return Buffer.from(options['data-raw']);
  const parts = options['data-binary'] === undefined ? options.data : [options['data-binary']];
  const read = (part: string) =>
    part.startsWith('@') ? fs.readFileSync(part === '@-' ? 0 : part.slice(1)) : Buffer.from(part);
  return (
    parts && Buffer.concat(parts.flatMap((part, index) => (index > 0 ? [Buffer.from('&'), read(part)] : [read(part)])))
  );
}

export function curlRequest(options: CurlOptions): { head: RequestHead; body: Buffer } {
  const [url = '', method = options.request, extra] = options.words.toReversed();
  if (extra !== undefined) throw new Error('give one URL, with at most a method before it');
  const body = bodyOf(options);
  const lines = [...(options.header ?? []), ...(options.cookie ?? []).map((cookie) => `cookie: ${cookie}`)];
  const fields = lines.flatMap((line) => {
    const [, name, value] = /^([^:\s]+):(.*)$/.exec(line) ?? [];
    if (name === undefined) throw new Error(`the header "${line}" must be NAME: VALUE`);
    return [name, Buffer.from((value ?? '').trim()).toString('latin1')];
  });
  if (body && fieldValue(fields, 'content-type') === undefined)
    fields.push('content-type', 'application/x-www-form-urlencoded');
  const path = url.replace(/#.*/, '').replace(/^(\w+:\/\/)?[^/?]*/, '');
  const head: RequestHead = {
    method: method?.toUpperCase() ?? (body ? 'POST' : 'GET'),
    target: (path.startsWith('/') ? path : `/${path}`).replace(/[^\x21-\x7e]+/g, encodeURIComponent),
    websocket: /^wss?:/.test(url) || /websocket/i.test(fieldValue(fields, 'upgrade') ?? ''),
    bodyBytes: body?.length ?? 0,
    header: (name) => fieldValue(fields, name),
  };
  return { head, body: body ?? Buffer.alloc(0) };
}
