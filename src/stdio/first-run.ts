// The shared worker tries the server out before it is ready, and the gateway does not start or restart if that fails. No other
// worker starts meanwhile, since several first runs of npx at once leave a broken copy of the package in npm's cache.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { whyNotSpawned } from '../system/spawn-error.js';
import { describeExit } from '../system/text.js';
import type { BridgeOrder } from './launch.js';

const INITIALIZE = JSON.stringify({
  jsonrpc: '2.0',
  id: 0,
  method: 'initialize',
  params: { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'session-gateway', version: '1' } },
});

export async function prepareServer({ server: { program, args, env } }: BridgeOrder): Promise<void> {
  // In a process group of its own, npx can be ended together with the server that it runs.
  const child = spawn(program, args, { env, stdio: ['pipe', 'pipe', 'inherit'], detached: true });
  child.stdin.on('error', () => {}).write(`${INITIALIZE}\n`);
  let hasAnswered = false;
  child.stdout.on('data', (chunk: Buffer) => {
    if (!chunk.includes('"jsonrpc"')) return;
    hasAnswered = true;
    child.stdout.destroy();
    if (child.pid && child.exitCode === null && child.signalCode === null) process.kill(-child.pid, 'SIGKILL');
  });
  const [code, signal] = await once(child, 'close').catch((error) => {
    throw new Error(whyNotSpawned(error, program, process.cwd(), env));
  });
  const hint = "It does not inherit the gateway's variables, so put any that it needs under workers.env";
  if (!hasAnswered)
    throw new Error(`${program} ${describeExit(code, signal)} before it had answered initialize. ${hint}`);
}
