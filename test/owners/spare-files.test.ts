import fs from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { SpareFiles } from '../../src/owners/spare-files.js';
import { DiskStore } from '../../src/owners/store.js';
import { newSite } from '../support/sites.js';

const fileOf = (id) => ({
  version: 1,
  session_id: id,
  owner: 'a'.repeat(32),
  state: 'open',
  acquired_at: '2026-01-01',
});

function newStore(dir = newSite().dir) {
  const clock = { ms: 0 };
  const spares = new SpareFiles(dir, () => clock.ms);
  const store = new DiskStore(dir, spares);
  spares.adopt();
  store.prepare();
  const inodeOf = (name) => fs.statSync(store.pathOf(name)).ino;
  return { dir, clock, spares, store, inodeOf };
}

test('a replaced file is left as it is for ten seconds, and then holds exactly the next text', () => {
  const { clock, store, inodeOf } = newStore();
  const long = fileOf('é'.repeat(200));
  store.create('a', long);
  store.create('b', fileOf('b'));
  const [inode, reader] = [inodeOf('a'), fs.openSync(store.pathOf('a'))];
  store.replace('a', fileOf('a'));
  clock.ms = 9999;
  store.replace('b', fileOf('b'));
  expect(JSON.parse(fs.readFileSync(reader, 'utf8'))).toEqual(long);
  clock.ms = 10_000;
  store.replace('b', fileOf('c'));
  expect([inodeOf('b'), fs.readFileSync(store.pathOf('b'), 'utf8')]).toEqual([
    inode,
    `${JSON.stringify(fileOf('c'))}\n`,
  ]);
  fs.closeSync(reader);
});

test('a spare that is still an owner file, after a crash between two steps, is never written', () => {
  const killed = newStore();
  killed.store.create('a', fileOf('a'));
  killed.store.create('b', fileOf('b'));
  killed.spares.keep(killed.store.pathOf('a'), 'link');
  const { clock, store } = newStore(killed.dir);
  clock.ms = 20_000;
  store.replace('b', fileOf('c'));
  expect([store.read('a'), store.read('b')]).toEqual([fileOf('a'), fileOf('c')]);
});

test('spares that nothing needs are removed, and a write goes on if they have vanished', () => {
  const { dir, clock, spares, store } = newStore();
  store.create('a', fileOf('a'));
  store.replace('a', fileOf('b'));
  fs.rmSync(join(dir, 'spare-files'), { recursive: true });
  clock.ms = 10_000;
  store.replace('a', fileOf('c'));
  expect([store.read('a'), fs.readdirSync(join(dir, 'spare-files')).length]).toEqual([fileOf('c'), 1]);
  clock.ms = 40_000;
  spares.trim();
  expect(fs.readdirSync(join(dir, 'spare-files'))).toEqual([]);
});

test("a removed file is left as it is for ten seconds, and then becomes a new session's", () => {
  const { clock, store, inodeOf } = newStore();
  store.create('a', fileOf('a'));
  const [inode, reader] = [inodeOf('a'), fs.openSync(store.pathOf('a'))];
  store.remove('a');
  clock.ms = 9999;
  store.create('b', fileOf('b'));
  expect([store.read('a'), JSON.parse(fs.readFileSync(reader, 'utf8'))]).toEqual([undefined, fileOf('a')]);
  clock.ms = 10_000;
  store.create('c', fileOf('c'));
  expect([inodeOf('c'), fs.fstatSync(reader).nlink, store.read('c')]).toEqual([inode, 1, fileOf('c')]);
  fs.closeSync(reader);
});

test('a spare never takes the place of a file that exists', () => {
  const { clock, store } = newStore();
  for (const name of ['a', 'b']) store.create(name, fileOf(name));
  store.remove('a');
  clock.ms = 10_000;
  expect(() => store.create('b', fileOf('c'))).toThrow('EEXIST');
  expect(store.read('b')).toEqual(fileOf('b'));
});
