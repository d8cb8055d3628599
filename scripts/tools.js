// Finds or installs the programs that tests and benchmarks run: what is installed, else a copy under .tools.
// Run as a program, it installs all that the tests need. It needs nothing from node_modules.
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const execute = promisify(execFile);
const HOME = fileURLToPath(new URL('../.tools', import.meta.url));

/**
 * Python environments, each with its packages. A pair has the name on conda-forge, and then the one on PyPI.
 * Gradio and the other web apps have their own, since their pins would hold Starlette and uvicorn back.
 */
const ENVIRONMENTS = {
  python: [
    'uvicorn',
    'starlette>=1',
    ['fastapi-core', 'fastapi'],
    'itsdangerous',
    'websockets',
    'httptools',
    'uvloop',
    'aiohttp',
    'pyyaml',
    'mcp<2',
    'python-socketio',
    'gunicorn',
    'uwsgi',
    'flask',
    'django',
    'numpy',
  ],
  'python-gradio': [
    'gradio',
    // Gradio imports it without declaring it.
    'pytz',
  ],
  'python-apps': ['streamlit', 'shiny', 'nicegui'],
  'python-lint': ['ruff', 'mypy'],
  // Only benchmarks ask for it, so CI does not install it.
  'python-bench': ['uvicorn', 'starlette>=1', 'httptools', 'uvloop', 'gunicorn', 'numpy', 'pandas'],
};

function run(program, args) {
  console.error(`$ ${program} ${args.join(' ')}`);
  return execute(program, args, { maxBuffer: 1 << 26 });
}

export function findProgram(name) {
  const directories = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];
  return directories.map((directory) => join(directory, name)).find((path) => fs.existsSync(path));
}

/** Python is left to compile the files that it imports, which are a small part of those that are installed. */
function conda(prefix, packages) {
  fs.rmSync(prefix, { recursive: true, force: true });
  return run('micromamba', [
    'create',
    '-y',
    '-q',
    '--no-pyc',
    '-p',
    prefix,
    '--override-channels',
    '-c',
    'conda-forge',
    ...packages,
  ]);
}

/** The path of an environment's Python. The environment is made anew whenever its list of packages has changed. */
export async function python(environment = 'python') {
  const prefix = join(HOME, environment);
  const program = join(prefix, 'bin', 'python');
  const packages = ENVIRONMENTS[environment].map((names) => [names].flat());
  const listFile = join(prefix, 'packages.json');
  if (fs.existsSync(listFile) && fs.readFileSync(listFile, 'utf8') === JSON.stringify(packages)) return program;
  if (findProgram('micromamba')) await conda(prefix, ['python=3.12', ...packages.map((names) => names[0])]);
  else {
    await run('python3', ['-m', 'venv', '--clear', prefix]);
    await run(program, ['-m', 'pip', 'install', '--quiet', ...packages.map((names) => names.at(-1))]);
  }
  fs.writeFileSync(listFile, JSON.stringify(packages));
  return program;
}

/** The path of valkey-server. Where neither it nor micromamba is at hand, Debian's Redis stands in. */
export async function valkey() {
  const prefix = join(HOME, 'valkey');
  const own = join(prefix, 'bin', 'valkey-server');
  const found = fs.existsSync(own) ? own : findProgram('valkey-server');
  if (found || !findProgram('micromamba')) return found ?? debianProgram('redis-server');
  await conda(prefix, ['valkey-server']);
  return own;
}

/** Unpacks a package and what it lacks under .tools, which needs no root, and writes a script that runs it there. */
async function unpackDebian(name, debianPackage, script) {
  const home = join(HOME, debianPackage);
  const root = join(home, 'root');
  const apt = [
    '-qq',
    '-o',
    `Dir::State::Lists=${home}/lists`,
    '-o',
    `Dir::Cache=${home}/cache`,
    '-o',
    'Debug::NoLocking=1',
  ];
  for (const folder of ['lists/partial', 'cache/archives/partial'])
    fs.mkdirSync(join(home, folder), { recursive: true });
  await run('apt-get', [...apt, 'update']);
  await run('apt-get', [...apt, 'install', '--download-only', '-y', '--no-install-recommends', debianPackage]);
  const archives = join(home, 'cache/archives');
  for (const file of fs.readdirSync(archives).filter((each) => each.endsWith('.deb'))) {
    await execute('dpkg', ['-x', join(archives, file), root]);
  }
  for (const folder of ['lists', 'cache']) fs.rmSync(join(home, folder), { recursive: true });
  const files = fs.readdirSync(root, { recursive: true }).map((file) => join(root, file));
  // Chromium's launcher in usr/bin knows only the paths of a real installation.
  const program = ['usr/lib/chromium', 'usr/bin', 'usr/sbin', 'bin']
    .map((folder) => join(root, folder, name))
    .find(fs.existsSync);
  const libraries = new Set(files.filter((file) => /\.so(\.|$)/.test(file)).map(dirname));
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const line = `LD_LIBRARY_PATH=${quote([...libraries].join(':'))} exec ${quote(program)} "$@"`;
  fs.writeFileSync(script, `#!/bin/sh\n${line}\n`, { mode: 0o755 });
}

/** The path of a program from Debian's packages, which is fetched if it is missing. */
export async function debianProgram(name, debianPackage = name) {
  const script = join(HOME, debianPackage, name);
  const found = findProgram(name) ?? (fs.existsSync(script) ? script : undefined);
  if (found) return found;
  if (!findProgram('apt-get')) throw new Error(`${name} is not on PATH. Install it; Debian calls it ${debianPackage}`);
  await unpackDebian(name, debianPackage, script);
  return script;
}

/** Any Chromium or Chrome will do. The headless shell is the one to fetch, since it starts with a third of the CPU. */
async function chromium() {
  const installed = ['chromium-headless-shell', 'google-chrome', 'chromium'].map(findProgram).find(Boolean);
  return installed ?? debianProgram('chromium-headless-shell');
}

/** Each gives variables that tell the tests where a program is. They run at once, since each may have to install it. */
const FINDERS = [
  async () => ({ PYTHON: await python() }),
  async () => ({ GRADIO_PYTHON: await python('python-gradio') }),
  async () => ({ APPS_PYTHON: await python('python-apps') }),
  async () => ({ CHROMIUM: process.env.CHROMIUM ?? (await chromium()) }),
  async () => ({ VALKEY: process.env.VALKEY ?? (await valkey()) }),
  async () => ({
    IP: await debianProgram('ip', 'iproute2'),
    NGINX_PROGRAM: await debianProgram('nginx', 'nginx-light'),
    OPENSSL: await debianProgram('openssl'),
    SOCKET_ACTIVATE: await debianProgram('systemd-socket-activate', 'systemd'),
    SYSTEMD_ANALYZE: await debianProgram('systemd-analyze', 'systemd'),
  }),
];

/** The path of each program that the tests run, by the name of its environment variable. */
export async function testTools() {
  return Object.assign({}, ...(await Promise.all(FINDERS.map((find) => find()))));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await testTools();
