// Compiling the bundles is a third of a start of the CLI, and the tests start it hundreds of times. Node keeps compiled
// code by itself only from version 22 on. So every Node process of a test run preloads this file: the first to use a
// chunk saves what it has compiled of it, and later ones give that to V8. V8 compiles anew if the code does not fit.
const fs = require('node:fs');
const Module = require('node:module');
const { basename, dirname } = require('node:path');

const IS_CHUNK = /\/dist\/chunks\/[^/]+\.cjs$/;
// Vitest's own processes load chunks too. They would save them at their exit, while the cache is being removed.
const IS_VITEST = process.argv[1]?.includes('vitest');
const command = /^[a-z]+$/.exec(process.argv[2] ?? '')?.[0] ?? 'other';
const unsaved = [];

/** A chunk's name has the hash of its content, each command runs other parts of it, and the tag stands for V8's flags. */
function cachePath(chunk) {
  return `${process.env.COMPILED_CHUNKS}/${basename(chunk)}.${command}.${require('node:v8').cachedDataVersionTag()}`;
}

/** V8 marks saved code with the flags that are in force, so this leaves out the chunks that were loaded under others. */
function save() {
  try {
    for (const { chunk, path, script } of unsaved) {
      if (path !== cachePath(chunk) || fs.existsSync(path)) continue;
      fs.writeFileSync(`${path}.${process.pid}`, script.createCachedData());
      fs.renameSync(`${path}.${process.pid}`, path);
    }
  } catch {
    // Some tests leave a gateway without descriptors. Another process then saves these chunks.
  }
}

/** A test's gateway is gone before optimized code has repaid its making, and has no idle core for collecting garbage. */
function tuneForShortLife() {
  // Once a flag has changed, Node has to compile each of its own modules that it loads. So those come first.
  const used = 'assert child_process cluster crypto dns/promises fs/promises http https os readline tty vm zlib';
  for (const name of used.split(' ')) require(`node:${name}`);
  const { setFlagsFromString } = require('node:v8');
  const oneThread = '--no-parallel-scavenge --no-concurrent-marking --no-concurrent-sweeping';
  if (!process.env.LONG) setFlagsFromString(`--no-opt ${oneThread} --semi-space-growth-factor=16`);
  // A gateway sets this itself in the middle of its loading, in `keepRequestsYoung`.
  setFlagsFromString('--no-allocation-site-pretenuring');
}

let needsTuning = command === 'run' || process.argv[1]?.endsWith('/front-main.js');

const compile = Module.prototype._compile;
Module.prototype._compile = function (source, filename, ...rest) {
  if (IS_VITEST || !IS_CHUNK.test(filename)) return compile.call(this, source, filename, ...rest);
  if (needsTuning) tuneForShortLife();
  needsTuning = false;
  const path = cachePath(filename);
  const cachedData = fs.existsSync(path) ? fs.readFileSync(path) : undefined;
  const script = new (require('node:vm').Script)(Module.wrap(source), { filename, cachedData });
  if (!cachedData && unsaved.push({ chunk: filename, path, script }) === 1) process.once('exit', save);
  const run = script.runInThisContext();
  return run.call(this.exports, this.exports, Module.createRequire(filename), this, filename, dirname(filename));
};
