// Runs the gateway over the demo workers, and says what to try once it listens.
import { spawn } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { ask } from '../dist/admin/control.js';
import { locate } from '../dist/config/locate.js';

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const file = here('gateway.yaml');
const { runtimeDir } = locate(file);
const gateway = spawn(process.execPath, [here('../bin/session-gateway.js'), 'run', '-c', file], { stdio: 'inherit' });
gateway.on('exit', (code) => process.exit(code ?? 1));
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => gateway.kill(signal));

let status;
while (!status?.ready || status.pid !== gateway.pid) {
  await sleep(100);
  status = await ask(runtimeDir, { command: 'status' }).catch(() => undefined);
}
// A new ID each time: the last run's session went with its workers, and is remembered as lost.
const id = `demo-${randomBytes(2).toString('hex')}`;
const curl = `curl -H 'x-session-id: ${id}' http://${status.listen}/count`;
const ownerFile = join(runtimeDir, 'session-owners', createHash('sha256').update(id).digest('hex'));
console.log(`
In another terminal, send one session two requests. The same worker answers both, and its count goes up:

  ${curl}
  ${curl}

This is the session's owner file:

  cat ${relative(process.cwd(), ownerFile)}

Ctrl-C stops the gateway and its workers.
`);
