// What a trusted proxy says about where a request comes from.
//
// A proxy appends its own client's address to whatever list that client sent, so a list can be believed only from its
// right end, as far as the first address that is not a trusted proxy's. Many servers take the leftmost entry, so
// everything before that address is removed.
import { isIP } from 'node:net';

type IsTrusted = (address: string) => boolean;

function isProxy(node: string, isTrusted: IsTrusted): boolean {
  // This is how nginx names a client on a Unix socket.
  if (node === 'unix:') return isTrusted('');
  const address = /^\[(.+)\](?::\d+)?$/.exec(node)?.[1] ?? /^([\d.]+):\d+$/.exec(node)?.[1] ?? node;
  return isIP(address) !== 0 && isTrusted(address);
}

/** Every comma splits, even within quotes, so that a client's open quote cannot swallow what a proxy appended. */
function believedEntries(list: string | undefined, isProxyEntry: (entry: string) => boolean): string[] {
  const entries = (list ?? '')
    .split(/[,\n]/)
    .map((entry) => entry.trim())
    .filter(Boolean);
  let first = entries.length - 1;
  while (first > 0 && isProxyEntry(entries[first] as string)) first--;
  return entries.slice(first);
}

export function believedForwardedFor(list: string | undefined, isTrusted: IsTrusted): string[] {
  return believedEntries(list, (entry) => isProxy(entry, isTrusted));
}

/** The same for the elements of `Forwarded` (RFC 7239). */
export function believedForwarded(list: string | undefined, isTrusted: IsTrusted): string[] {
  return believedEntries(list, (entry) => isProxy(/(?:^|;) *for="?([^";]*)/i.exec(entry)?.[1] ?? '', isTrusted));
}
