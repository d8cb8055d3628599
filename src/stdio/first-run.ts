// What the shared worker finds out before it is ready. The gateway starts no other worker meanwhile, and does not start or
// restart if this fails.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { basename } from 'node:path';
import { findProgram, programNotFound } from '../system/programs.js';
import type { ServerCommand } from './launch.js';

/** These download a package on their first run. Several such runs at once leave a broken copy in npm's cache. */
const DOWNLOADERS = ['npx', 'npm'];
const INITIALIZE = JSON.stringify({
  jsonrpc: '2.0',
  id: 0,
  method: 'initialize',
  params: { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'session-gateway', version: '1' } },
});

export async function prepareServer({ program, args, env }: ServerCommand): Promise<void> {
  if (!findProgram(program, '.', env.PATH)) throw new Error(programNotFound(program));
  if (!DOWNLOADERS.includes(basename(program))) return;
  // In a process group of its own, npx can be ended together with the server that it runs.
  const child = spawn(program, args, { env, stdio: ['pipe', 'pipe', 'inherit'], detached: true });
  child.stdin.on('error', () => {}).end(`${INITIALIZE}\n`);
  child.stdout.on('data', (chunk: Buffer) => {
    if (!chunk.includes('"jsonrpc"') || !child.pid || child.exitCode !== null) return;
    child.stdout.destroy();
    process.kill(-child.pid, 'SIGKILL');
  });
  const [code] = await once(child, 'exit');
  if (code) throw new Error(`${program} exited with code ${code}`);
}
