// Replaces the compiled entry of each program with one that loads a bundle, which includes the dependencies. Node then
// reads a few dozen files where it would read several hundred. The bundles are CommonJS, which Node loads faster than
// ES modules, and whose compiled code can be kept on any version of Node. The library entry is left as it was compiled.
//
// Bundled code runs from dist/chunks/. So a path that the source builds from `import.meta.url` must start with `../`,
// in a file that is one folder below src/. It cannot have an `await` outside a function.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'rolldown';
import { notices } from './dependencies.js';

const PROGRAMS = ['cli/main', 'gateway/front-main', 'gateway/warden-main', 'gateway/bridge-main'];
const FILE_NAMES = 'chunks/[name]-[hash].cjs';

function entryFor({ fileName, exports }) {
  const load = `createRequire(import.meta.url)('../${fileName}')`;
  const statement = exports.length > 0 ? `export const { ${exports.join(', ')} } = ${load}` : load;
  return `import { createRequire } from 'node:module';\n\n${statement};\n`;
}

export async function bundlePrograms() {
  const { output } = await build({
    input: Object.fromEntries(PROGRAMS.map((name) => [name.replace('/', '-'), `dist/${name}.js`])),
    platform: 'node',
    resolve: { alias: { 'string-width': fileURLToPath(new URL('ascii-width.js', import.meta.url)) } },
    // yargs calls it for a file of options that extends another, and the CLI takes no such file.
    transform: { define: { 'import.meta.resolve': 'undefined' } },
    output: { dir: 'dist', format: 'cjs', strict: true, entryFileNames: FILE_NAMES, chunkFileNames: FILE_NAMES },
  });
  for (const chunk of output.filter(({ isEntry }) => isEntry)) fs.writeFileSync(chunk.facadeModuleId, entryFor(chunk));
  fs.writeFileSync('dist/THIRD-PARTY-NOTICES', notices());
}
