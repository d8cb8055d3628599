import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { splitCommand } from '../../src/config/command.js';
import { loadConfig } from '../../src/config/load.js';
import { presetNames } from '../../src/config/preset-files.js';
import { presetFiles, recognizedRoutes } from '../../src/config/presets.js';
import { jsonSchema } from '../../src/config/schema.js';
import { ROOT } from '../support/site.js';
import { newSite } from '../support/sites.js';

const WORKERS = 'workers:\n  command: uvicorn app:app --uds {socket}\n';

function load(text, env = {}, site = newSite()) {
  fs.writeFileSync(site.file, text);
  return loadConfig(site.file, {}, env);
}

test('a value that is a bare $NAME draws a warning, wherever it stands', () => {
  const text = `workers:\n  command: [node, "{socket}", $MODE]\n  env: { KEY: $KEY, PRICE: $5, LINE: "echo $HOME" }\n`;
  expect(load(text).warnings).toEqual([
    `workers.command[2]: it is taken as plain text. For the variable, write \${MODE}`,
    `workers.env.KEY: it is taken as plain text. For the variable, write \${KEY}`,
  ]);
});

describe('a mistake is named with its line, cause and fix', () => {
  test.each([
    [`${WORKERS}  cuont: 4\n`, ':3: workers.cuont is an unknown key. Did you mean count?'],
    [`${WORKERS}count: 4\n`, 'count belongs under workers'],
    [`${WORKERS}  count: four\n`, ':3: workers.count "four" must be a whole number'],
    [`${WORKERS}  count: 2\n  count: 3\n`, ':4: Map keys must be unique'],
    [`${WORKERS}\tcount: 2\n`, 'Indent with spaces'],
    [`${WORKERS}  addresses: [1]\n`, ':1: workers needs exactly one of'],
    [`${WORKERS}listen: 70000\n`, ':3: listen "70000" is not an address'],
    [`${WORKERS}runtime_dir: ${'x'.repeat(100)}\n`, ':3: runtime_dir gives a socket path that is too long'],
    [`${WORKERS}sessions:\n  preset: starlet\n`, ':4: sessions.preset "starlet" is unknown. Did you mean starlette?'],
    [
      `${WORKERS}sessions:\n  idle_timeout: 5 fortnights\n`,
      ':4: sessions.idle_timeout "5 fortnights" is not a duration',
    ],
    [`${WORKERS}sessions:\n  idle_timeout: 0\n`, 'To turn it off, write off'],
    [`${WORKERS}sessions:\n  secret: \${UNSET}\n`, ':4: sessions.secret needs the environment variable UNSET'],
    [
      `${WORKERS}sessions:\n  id:\n    - header: a\n    - heder: b\n`,
      ':6: sessions.id[1].heder is an unknown key. Did you mean header?',
    ],
    [
      `${WORKERS}sessions:\n  routes:\n    - { match: POST x }\n`,
      ':5: sessions.routes[0].match "POST x" must be a path',
    ],
    [`${WORKERS}sessions:\n  routes:\n    - { match: /x, role: sed }\n`, 'role must be seed or use'],
    [`${WORKERS}sessions:\n  close: { request: "DELETE /{ID}" }\n`, '{ID} is unknown'],
    ['workers:\n  command: uvicorn app:app\n', ':2: workers.command needs either {socket} or {port}'],
    ['workers:\n  command: uvicorn a --uds {socket} --workers 4\n', 'Use workers.count instead'],
    ['workers:\n  command: cd app && run {port}\n', 'no shell is run'],
    ['workers:\n  command: run "{port}\n', 'never closed'],
    [`\`\`\`yaml\n${WORKERS}\`\`\`\n`, ':1: this is a Markdown fence'],
    ['', ':1: workers needs exactly one of'],
    ['- a\n', 'the configuration must be a section of keys'],
    ['a: &a [*a]\n', 'contains itself'],
    [`# ${'x'.repeat(1 << 20)}`, 'larger than the limit of 1 MiB'],
  ])('%#', (text, message) => {
    expect(() => load(text)).toThrow(message);
  });
});

describe('a file as people save it reads like a clean one', () => {
  const clean = `listen: 8000\n${WORKERS}  count: 4\nsessions:\n  idle_timeout: 90m\n`;
  test.each([
    ['CRLF and a BOM', `\ufeff${clean.replaceAll('\n', '\r\n')}`],
    ['UTF-16', Buffer.from(`\ufeff${clean}`, 'utf16le')],
    ['no-break spaces', clean.replaceAll('  ', '\u00a0\u00a0')],
    ['empty sections and keys', `---\n${clean}  secret:\nadmin:\n  # listen: 9090\n`],
    [
      'other spellings',
      clean.replace('90m', '1h 30 min').replace('4', '"4"').replace('8000', 'http://127.0.0.1:8000/'),
    ],
    ['seconds, and a list', clean.replace('90m', '5400').replace(/uvicorn.*/, '[uvicorn, app:app, --uds, {socket}]')],
  ])('%s', (_, text) => {
    const site = newSite();
    expect(load(text, {}, site)).toEqual(load(clean, {}, site));
  });
});

test("a variable's value stays text", () => {
  const env = { DIR: 'my "dir"; x', FLAGS: '-a  -b', SECRET: 'a: #b\n$&', N: '3' };
  const { workers, ruleOptions } = load(
    `workers:\n  command: run "\${DIR}" \${FLAGS} {port}\n  count: \${N}\n  env: { PIN: 007, V: 1.10, P: "$\${KEPT}", D: "\${NONE:-x}" }\nsessions:\n  secret: \${SECRET}\n`,
    env,
  );
  expect(workers).toMatchObject({ command: ['run', env.DIR, '-a', '-b', '{port}'], count: 3 });
  expect(workers.env).toEqual({ PIN: '007', V: '1.10', P: `\${KEPT}`, D: 'x' });
  expect(ruleOptions.secret).toBe(env.SECRET);
});

test('a command is split as a shell would', () => {
  expect(splitCommand(`a 'b c'"d \\" e" f\\ g '' \\\n h`)).toEqual(['a', 'b cd " e', 'f g', '', 'h']);
});

test("one's own routes come before the preset's, and the result is frozen", () => {
  const config = load(
    `${WORKERS}sessions:\n  preset: nemo-gym-resources\n  routes: [{ match: POST /start, role: seed }]\n`,
  );
  expect(config.rules.routes.slice(0, 2).map(({ match }) => match)).toEqual([['POST /start'], ['POST /seed_session']]);
  expect(Object.isFrozen(config.rules.routes[0])).toBe(true);
});

test.each(presetNames())('the preset %s is valid', (preset) => {
  expect(load(`${WORKERS}sessions:\n  preset: ${preset}\n`).rules.routes.length).toBeGreaterThan(0);
  expect(recognizedRoutes(preset)).toEqual(presetFiles(preset, '.', {})[0].recognize ?? []);
});

test.each(fs.readdirSync(`${ROOT}/config/examples`))('the example %s is valid', (name) => {
  expect(load(fs.readFileSync(`${ROOT}/config/examples/${name}`), { FLEET_SECRET: 's' }).listen).toHaveProperty('port');
});

test('the JSON Schema is up to date (npm run schema), and the manual has every key', () => {
  const schema = jsonSchema();
  expect(JSON.parse(fs.readFileSync(`${ROOT}/config/gateway.schema.json`, 'utf8'))).toEqual(schema);
  const manual = fs
    .readdirSync(`${ROOT}/docs`)
    .filter((name) => name.endsWith('.md'))
    .map((name) => fs.readFileSync(`${ROOT}/docs/${name}`, 'utf8'))
    .join('');
  const keys = Object.entries(schema.properties).flatMap(([name, { properties }]) =>
    properties ? Object.keys(properties) : [name],
  );
  expect(keys.filter((key) => key !== '$schema' && !new RegExp(`[\`.]${key}\``).test(manual))).toEqual([]);
});
