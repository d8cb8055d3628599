// The kinds of value that settings take, as people write them.
import { isIP } from 'node:net';
import { z } from 'zod';
import type { Address } from '../sessions/worker.js';
import { parseDurationMs } from './duration.js';
import type { PortRange } from './pool-settings.js';

/** Takes a number or text, since `${VAR}` always gives text. What `parse` throws becomes the error at this value. */
function parsed<Value>(parse: (text: string) => Value) {
  return z.union([z.string(), z.number(), z.boolean()]).transform((value, context) => {
    try {
      return parse(String(value).trim());
    } catch (error) {
      context.addIssue({ code: 'custom', message: (error as Error).message });
      return z.NEVER;
    }
  });
}

export const MIB = 1024 * 1024;
const OFF = /^(off|false|no|none|never)$/i;
/** Node's timers overflow at 24.8 days. */
const MAX_TIMER_MS = 24 * 86_400_000;

function timerMs(text: string): number {
  const ms = parseDurationMs(text);
  if (ms > MAX_TIMER_MS) throw new Error(`${text} is longer than the limit of 24d`);
  return ms;
}

function positive(ms: number, hint = ''): number {
  if (ms < 1) throw new Error(`must be longer than 0${hint}`);
  return ms;
}

function orOff(parseMs: (text: string) => number) {
  return parsed((text) => (OFF.test(text) ? Infinity : positive(parseMs(text), '. To turn it off, write off')));
}

export const duration = parsed(timerMs);
export const positiveDuration = parsed((text) => Math.ceil(positive(timerMs(text))));
/** `timerOrOff` is for the length of a Node timer, and so has an upper limit. `durationOrOff` has none. */
export const timerOrOff = orOff(timerMs);
export const durationOrOff = orOff(parseDurationMs);

/** Spelled as a browser sends it. */
export const origin = parsed((text) => {
  const url = /^[a-z][\w+.-]*:\/\/[^/?#*@\s]+\/?$/i.test(text) && URL.canParse(text) && new URL(text);
  if (!url)
    throw new Error(`"${text}" is not an origin. Write it like https://app.example.com, with no path or wildcard`);
  return `${url.protocol}//${url.host}`.toLowerCase();
});

export function size(min: number, max: number) {
  return parsed((text) => {
    const [, amount, prefix = '', binary] = /^(\d+(?:\.\d+)?) ?(?:([kmg])(i)?)?b?$/i.exec(text) ?? [];
    if (amount === undefined) throw new Error(`"${text}" is not a size. Write it like 4096, 64KiB or 64MiB`);
    const base = binary || !/b$/i.test(text) ? 1024 : 1000;
    const bytes = Math.round(Number(amount) * base ** (prefix ? 'kmg'.indexOf(prefix.toLowerCase()) + 1 : 0));
    if (bytes < min || bytes > max) throw new Error(`must be from ${min} to ${max} bytes`);
    return bytes;
  });
}

export function count(min: number, max = 1e9) {
  return parsed((text) => {
    const value = /^\d[\d_]*$|^\d{1,3}(,\d{3})+$/.test(text) ? Number(text.replace(/[_,]/g, '')) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new Error(`"${text}" must be a whole number from ${min} to ${max}`);
  });
}

export const flag = parsed((text) => {
  if (/^(true|yes|on)$/i.test(text)) return true;
  if (/^(false|no|off)$/i.test(text)) return false;
  throw new Error(`"${text}" must be true or false`);
});

export const text = z
  .union([z.string(), z.number(), z.boolean()])
  .transform(String)
  .refine((value) => !value.includes('\0'), 'cannot hold a NUL');
export const word = text.refine((value) => value !== '', 'is empty');

export const address = parsed((value): Address => {
  if (/^unix:./.test(value)) return { path: value.replace(/^unix:(\/\/(?=\/))?/, '') };
  const [, bracketed, name, digits] =
    /^(?:http:\/\/)?(?:(?:\[([\da-fA-F:.]+)\]|([\w.-]+)):)?(\d+)\/?$/.exec(value) ?? [];
  if (digits === undefined || Number(digits) > 65535) {
    throw new Error(`"${value}" is not an address. Write a port up to 65535, HOST:PORT, [IPv6]:PORT or unix:PATH`);
  }
  return { host: bracketed ?? name ?? '127.0.0.1', port: Number(digits) };
});

export const portRange = parsed((value): PortRange => {
  // A bare number is refused, since the list [10001, 20000] could mean two ports or ten thousand.
  const [, first, last] = /^(\d+)\s*(?:[-–:]|\.\.)\s*(\d+)$/.exec(value) ?? [];
  const [low, high] = [Number(first), Number(last)];
  if (low >= 1 && low <= high && high <= 65535) return { low, high };
  throw new Error(`"${value}" is not a range of ports. Write it like 10001-20000, with the lower port first`);
});

export const network = parsed((value) => {
  const [host = '', bits, extra] = value.split('/');
  const widest = isIP(host) === 6 ? 128 : 32;
  if (
    value === 'unix' ||
    (isIP(host) && extra === undefined && /^\d+$/.test(bits ?? '0') && Number(bits ?? 0) <= widest)
  )
    return value;
  throw new Error(`"${value}" is not an IP address, a network such as 10.0.0.0/8, or the word unix`);
});
