import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from './support/site.js';

/** A folder may import these, and whatever they may import. */
const IMPORTS = {
  system: [],
  sessions: [],
  proxy: [],
  routing: ['sessions'],
  rules: ['sessions'],
  stdio: ['rules', 'system'],
  config: ['stdio'],
  owners: ['routing', 'system'],
  workers: ['config', 'proxy'],
  watcher: ['rules', 'proxy'],
  front: ['routing', 'watcher', 'system'],
  recovery: ['owners', 'front'],
  advice: ['front', 'config'],
  'front-processes': ['recovery', 'config'],
  fleet: ['routing', 'config', 'proxy'],
  runtime: ['workers'],
  admin: ['owners', 'workers', 'runtime'],
  gateway: ['front-processes', 'advice', 'fleet', 'runtime', 'admin'],
  cli: ['gateway'],
};
const allowed = (folder) => IMPORTS[folder].flatMap((direct) => [direct, ...allowed(direct)]);
const folderOf = (file) => file.split('/')[0];

/** Each file of src/ with the files that it imports, whether for a value or a type, at once or on demand. */
const GRAPH = new Map(
  fs
    .readdirSync(`${ROOT}/src`, { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => {
      const imports = fs.readFileSync(`${ROOT}/src/${file}`, 'utf8').matchAll(/(?:from |import ?\(?)'(\.[^']+)\.js'/g);
      return [file, [...imports].map(([, path]) => join(dirname(file), `${path}.ts`))];
    }),
);

function circlesIn(graph) {
  const circles = [];
  const done = new Set();
  const visit = (file, path) => {
    if (path.includes(file)) circles.push([...path.slice(path.indexOf(file)), file].join(' > '));
    if (path.includes(file) || done.has(file)) return;
    for (const imported of graph.get(file)) visit(imported, [...path, file]);
    done.add(file);
  };
  for (const file of graph.keys()) visit(file, []);
  return circles;
}

test('a folder imports only the folders below it', () => {
  const wrong = [...GRAPH]
    .filter(([file]) => file.includes('/'))
    .flatMap(([file, imports]) =>
      imports
        .filter((imported) => ![folderOf(file), ...allowed(folderOf(file))].includes(folderOf(imported)))
        .map((imported) => `${file} imports ${imported}`),
    );
  expect(GRAPH.get('index.ts')).toContain('gateway/gateway.ts');
  expect(wrong).toEqual([]);
});

test('only the folders that put a gateway together, and the commands, import recovery/', () => {
  const importers = [...GRAPH].filter(([, imports]) => imports.some((imported) => folderOf(imported) === 'recovery'));
  const folders = new Set(importers.map(([file]) => folderOf(file)));
  expect(folders).toEqual(new Set(['recovery', 'front-processes', 'gateway', 'cli']));
});

test('the session registry knows nothing of journals', () => {
  const files = [...GRAPH.keys()].filter((file) => folderOf(file) === 'owners');
  expect(files).toContain('owners/registry.ts');
  expect(files.filter((file) => /journal/i.test(fs.readFileSync(`${ROOT}/src/${file}`, 'utf8')))).toEqual([]);
});

test('no files import each other in a circle', () => {
  const planted = new Map([...GRAPH, ['sessions/ids.ts', ['index.ts']]]);
  expect(circlesIn(planted).length).toBeGreaterThan(0);
  expect(circlesIn(GRAPH)).toEqual([]);
});

test('the helpers that the benchmarks borrow from the tests load in plain Node, which cannot import src/', () => {
  const sources = fs.readdirSync(`${ROOT}/bench`).filter((name) => name.endsWith('.js'));
  const imports = sources.flatMap(
    (name) => fs.readFileSync(`${ROOT}/bench/${name}`, 'utf8').match(/'\.\.\/test\/.*\.js'/g) ?? [],
  );
  expect(imports).toContain("'../test/support/random.js'");
  const program = [...new Set(imports)].map((path) => `import ${path};`).join('');
  const { status, stderr } = spawnSync(process.execPath, ['--input-type=module', '-e', program], {
    cwd: `${ROOT}/bench`,
    encoding: 'utf8',
  });
  expect([status, stderr]).toEqual([0, '']);
});
