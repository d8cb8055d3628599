import { watch } from 'chokidar';
import { readIfPresent } from './files.js';

const POLL_MS = 1000;
/** A file that is being written can be valid halfway through, so it must stay unchanged for this long first. */
const STILL_MS = 300;

/**
 * Calls back when a file's contents change, and returns a function that stops. It also polls, as events can be dropped.
 */
export function watchFile(path: string, onChange: () => void): () => Promise<void> {
  const read = () => {
    try {
      return readIfPresent(path);
    } catch {
      // A file that cannot be read just now is looked at again in a second.
      return undefined;
    }
  };
  let known = read();
  let settling: NodeJS.Timeout | undefined;
  const look = () => {
    const text = read();
    if (settling || text === undefined || text === known) return;
    settling = setTimeout(() => {
      settling = undefined;
      if (read() !== text) return look();
      known = text;
      onChange();
    }, STILL_MS);
  };
  const timer = setInterval(look, POLL_MS);
  const watcher = watch(path, { ignoreInitial: true })
    .on('all', look)
    .on('error', () => {});
  return () => {
    clearInterval(timer);
    clearTimeout(settling);
    return watcher.close();
  };
}
