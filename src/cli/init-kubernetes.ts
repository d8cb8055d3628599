// `init --kubernetes` copies the templates of config/kubernetes/ into the app's directory.
import fs from 'node:fs';
import { dirname, join } from 'node:path';
import { codeOf } from '../system/log.js';
import { print } from './output.js';

const MANIFESTS = 'kubernetes';
/** The templates that go beside the app, with their names there. All others go into MANIFESTS. */
const BESIDE_THE_APP: Record<string, string> = { Dockerfile: 'Dockerfile', dockerignore: '.dockerignore' };

const NEXT_STEPS = `
Next:
  1. Check workers.command in ${MANIFESTS}/gateway.yaml. Recovery is on there: a session moves to another pod by
     having its requests sent again. If their side effects must not happen twice, turn it off.
  2. Put the gateway's wheel in wheels/ ("npm run wheel" builds it), and the app's packages in requirements.txt.
  3. Build and push the image, and name it in ${MANIFESTS}/kustomization.yaml.
  4. Create the Secret, with the command at the top of that file.
  5. Run "kubectl apply -k ${MANIFESTS}".`;

/** `command` and `rules` are YAML, for the config's two blanks. A file that exists is kept, and pointed out. */
export function initKubernetes(templates: string, directory: string, command: string, rules: string): void {
  const fill = (blank: string) => (blank === 'COMMAND' ? command : rules);
  for (const name of fs.readdirSync(templates)) {
    const template = join(templates, name);
    const text = fs.readFileSync(template, 'utf8').replace(/COMMAND| {2}preset: PRESET/g, fill);
    const path = join(directory, BESIDE_THE_APP[name] ?? join(MANIFESTS, name));
    fs.mkdirSync(dirname(path), { recursive: true });
    try {
      fs.writeFileSync(path, text, { flag: 'wx' });
      print(`Wrote ${path}`);
    } catch (error) {
      if (codeOf(error) !== 'EEXIST') throw error;
      print(`Kept ${path}, which exists already. Compare it with ${template}`);
    }
  }
  print(NEXT_STEPS);
}
