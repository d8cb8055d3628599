import fs from 'node:fs';
import { BaseSequencer } from 'vitest/node';

/** Files that take long for their size, the longest first. */
const LONG = [
  'e2e/fleet/faults',
  'e2e/masters',
  'e2e/releases',
  'e2e/fleet/namespaces',
  'e2e/presets/web-apps',
  'fleet/simulator',
  'e2e/runtime-dir',
  'e2e/pages',
  'e2e/stalls',
  'e2e/bounds',
  'owners/simulator',
  'e2e/presets/gym-collection',
  'e2e/socket-activation',
  'e2e/recovery/generated',
  'e2e/recovery/mcp',
  'recovery/simulator',
  'e2e/owner-readers',
  'e2e/owners-listing',
  'e2e/episodes',
  'e2e/fleet/store-troubles',
  'e2e/presets/gradio',
  'e2e/recovery/mcp-timing',
  'e2e/recovery/websockets',
];

/** Starts long files first, so that no run ends with one of them alone on the machine. The others go by their size. */
export default class LongFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ project, moduleId }) => {
      // Vitest starts a new process for each change of project, so the small project's files stay together.
      if (project.name === 'general') return -1;
      const index = LONG.findIndex((name) => moduleId.endsWith(`/test/${name}.test.ts`));
      return index === -1 ? LONG.length : index;
    };
    const size = ({ moduleId }) => fs.statSync(moduleId).size;
    return files.toSorted((a, b) => rank(a) - rank(b) || size(b) - size(a));
  }
}
