// Compiling the bundles is a large part of a start of the CLI, and the tests start it about a thousand times. Node keeps
// compiled code by itself only from version 22 on. So the global setup runs this file, which compiles the bundles once,
// and then has every Node process preload it, which gives that code to V8. V8 compiles anew if the code does not fit.
const fs = require('node:fs');
const Module = require('node:module');
const { basename, dirname, join } = require('node:path');

const CHUNKS = join(__dirname, '../../dist/chunks');
const { COMPILED_CHUNKS } = process.env;

/** A chunk's name has the hash of its content, and the tag stands for V8's version and flags. */
const cachePath = (chunk) => `${COMPILED_CHUNKS}/${basename(chunk)}.${require('node:v8').cachedDataVersionTag()}`;
const scriptOf = (source, filename, cachedData) =>
  new (require('node:vm').Script)(Module.wrap(source), { filename, cachedData });

function useCache() {
  const compile = Module.prototype._compile;
  Module.prototype._compile = function (source, filename, ...rest) {
    if (!filename.endsWith('.cjs') || !fs.existsSync(cachePath(filename)))
      return compile.call(this, source, filename, ...rest);
    const run = scriptOf(source, filename, fs.readFileSync(cachePath(filename))).runInThisContext();
    return run.call(this.exports, this.exports, Module.createRequire(filename), this, filename, dirname(filename));
  };
}

async function fillCache() {
  const { keepRequestsYoung } = await import('../../dist/system/heap.js');
  const { setFlagsFromString } = require('node:v8');
  const chunks = fs.readdirSync(CHUNKS).map((name) => join(CHUNKS, name));
  // V8 would otherwise compile a function only when it is first called.
  setFlagsFromString('--no-lazy');
  const scripts = new Map(chunks.map((chunk) => [chunk, scriptOf(fs.readFileSync(chunk, 'utf8'), chunk)]));
  setFlagsFromString('--lazy');
  const save = () => {
    for (const [chunk, script] of scripts) fs.writeFileSync(cachePath(chunk), script.createCachedData());
  };
  save();
  // A gateway loads some chunks after it has changed a flag.
  keepRequestsYoung();
  save();
}

if (require.main === module) void fillCache();
else useCache();
