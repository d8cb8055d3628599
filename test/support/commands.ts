import { vi } from 'vitest';
import { main } from '../../dist/cli/main.js';

/**
 * Runs a command of the CLI in this process, for a test that gives many. It takes over the process's output meanwhile, so
 * only one can run at a time.
 */
export async function runCommand(site, command, ...args) {
  const listeners = process.stdout.listeners('error');
  const spies = [process.stdout, process.stderr].map((output) => vi.spyOn(output, 'write').mockReturnValue(true));
  const code = await main([command, '-c', site.file, ...args]);
  const [stdout, stderr] = spies.map((spy) => spy.mock.calls.map(([text]) => text).join(''));
  for (const spy of spies) spy.mockRestore();
  for (const added of process.stdout.listeners('error').slice(listeners.length)) process.stdout.off('error', added);
  return { code, stdout, stderr, json: () => JSON.parse(stdout) };
}
