import fs from 'node:fs';
import { expect, test } from 'vitest';
import { startImport, UVICORN } from './importer.js';

const script = (code) => ({ args: ['-c', `import asyncio, console, threading, uvicorn\n${code}`] });

test.each([
  [
    'a thread, sockets, a pipe and a temporary file',
    {
      atImport: `
import socket, tempfile, threading
threading.Thread(target=threading.Event().wait, name="poller").start()
listener = socket.socket(socket.AF_UNIX); listener.bind("db.sock"); listener.listen()
client = socket.socket(socket.AF_UNIX); client.connect("db.sock")
os.pipe()
tempfile.mkdtemp(prefix="cache")`,
    },
    ["thread 'poller'", 'socket at db.sock', 'socket connected to db.sock', 'a pipe', '/tmp/cache', 'lifespan'],
  ],
  [
    'a database, a writable file and shared memory',
    {
      atImport: `
import mmap, sqlite3
db = sqlite3.connect("state.db"); db.execute("create table t (x)")
scores = open("scores.txt", "w")
shared = mmap.mmap(-1, 10)`,
    },
    [/database \S+state\.db/, 'scores.txt, open for writing', 'shared writable memory'],
  ],
  ['a late variable', { late: ['HOME'], atImport: 'os.getenv("HOME", "")' }, ['variable HOME']],
  ['--reload', { args: [...UVICORN, '--reload'] }, ['--reload']],
  ['several workers', { args: [...UVICORN, '--workers', '2'] }, ['--workers']],
  [
    'a running loop',
    script('asyncio.run(uvicorn.Server(uvicorn.Config(console.app, port=0)).serve())'),
    ['Server.run()'],
  ],
])('an import is refused by name for %s', async (_name, options, parts) => {
  const importer = startImport(options);
  const { type, message } = await importer.message();
  expect(type).toBe('refused');
  for (const part of parts) expect(message).toMatch(part);
  expect(await importer.exited).toEqual([1, null]);
  expect(fs.existsSync(importer.tmp)).toBe(false);
});

test('an import that raises prints its traceback and fails', async () => {
  const importer = startImport({ atImport: '1 / 0' });
  expect(await importer.exited).toEqual([1, null]);
  expect(importer.read('import.log')).toContain('ZeroDivisionError');
  expect([importer.messages, fs.existsSync(importer.tmp)]).toEqual([[], false]);
});
