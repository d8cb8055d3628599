// Replaces the compiled entry of each program with a bundle that includes the dependencies. Node then reads a few dozen
// files where it would read several hundred, which saves about a third of a start's CPU. The library entry is left as
// it was compiled.
//
// Bundled code runs from dist/chunks/ or from an entry's folder. So a path that the source builds from
// `import.meta.url` must start with `../`, in a file that is one folder below src/.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'rolldown';
import { notices } from './dependencies.js';

const PROGRAMS = ['cli/main', 'gateway/front-main', 'gateway/warden-main'];

export async function bundlePrograms() {
  await build({
    input: Object.fromEntries(PROGRAMS.map((name) => [name, `dist/${name}.js`])),
    platform: 'node',
    resolve: { alias: { 'string-width': fileURLToPath(new URL('ascii-width.js', import.meta.url)) } },
    output: { dir: 'dist', chunkFileNames: 'chunks/[name]-[hash].js' },
  });
  fs.writeFileSync('dist/THIRD-PARTY-NOTICES', notices());
}
