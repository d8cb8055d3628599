// Compiling the bundles is a third of a start of the CLI, and the tests start it hundreds of times. Node keeps compiled
// code by itself only from version 22 on. So every Node process of a test run preloads this file: the first to use a
// chunk saves what it has compiled of it, and later ones give that to V8. V8 compiles anew if the code does not fit.
const fs = require('node:fs');
const Module = require('node:module');
const { basename, dirname } = require('node:path');

const IS_CHUNK = /\/dist\/chunks\/[^/]+\.cjs$/;
// Vitest's own processes load chunks too. They live long enough to optimize, and exit while the cache is being removed.
const IS_VITEST = process.argv[1]?.includes('vitest');
const command = /^[a-z]+$/.exec(process.argv[2] ?? '')?.[0] ?? 'other';
const unsaved = [];

/** A chunk's name has the hash of its content, each command runs other parts of it, and the tag stands for V8's flags. */
function cachePath(chunk) {
  return `${process.env.COMPILED_CHUNKS}/${basename(chunk)}.${command}.${require('node:v8').cachedDataVersionTag()}`;
}

/** V8 marks saved code with the flags that are in force, so this leaves out the chunks that were loaded under others. */
function saveThoseThatFit() {
  for (const { chunk, path, script } of unsaved) {
    if (path !== cachePath(chunk) || fs.existsSync(path)) continue;
    fs.writeFileSync(`${path}.${process.pid}`, script.createCachedData());
    fs.renameSync(`${path}.${process.pid}`, path);
  }
}

function save() {
  try {
    saveThoseThatFit();
    require('node:v8').setFlagsFromString('--opt');
    saveThoseThatFit();
    // This undoes `keepRequestsYoung`, which a gateway calls when it has loaded most of its chunks.
    require('node:v8').setFlagsFromString('--allocation-site-pretenuring');
    saveThoseThatFit();
  } catch {
    // Some tests leave a gateway without descriptors. Another process then saves these chunks.
  }
}

let loading;

/**
 * A test's gateway is gone before optimized code has repaid its making. The optimizer goes off only once the loading is
 * over, since a changed flag makes Node compile its own modules anew.
 */
function stopOptimizingSoon() {
  if (process.env.LONG) return;
  loading ??= setTimeout(() => require('node:v8').setFlagsFromString('--no-opt'), 500).unref();
  loading.refresh();
}

const compile = Module.prototype._compile;
Module.prototype._compile = function (source, filename, ...rest) {
  if (IS_VITEST || !IS_CHUNK.test(filename)) return compile.call(this, source, filename, ...rest);
  stopOptimizingSoon();
  const path = cachePath(filename);
  const cachedData = fs.existsSync(path) ? fs.readFileSync(path) : undefined;
  const script = new (require('node:vm').Script)(Module.wrap(source), { filename, cachedData });
  if (!cachedData && unsaved.push({ chunk: filename, path, script }) === 1) process.once('exit', save);
  const run = script.runInThisContext();
  return run.call(this.exports, this.exports, Module.createRequire(filename), this, filename, dirname(filename));
};
