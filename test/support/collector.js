// Collects rollouts as `gym eval run` of August 2026 does, and reads each reply in the same way.
import { setTimeout as sleep } from 'node:timers/promises';
import { send } from './client.js';

const MAX_ATTEMPTS = 3;
const keyOf = (row) => `${row._ng_task_index}-${row._ng_rollout_index}`;

export class Collector {
  /** The main file, whose rewards are scored whatever else a row says, and the failures file. */
  scored = [];
  failures = [];

  /** `extra` gives further fields for a row. */
  constructor(url, { tasks, rollouts, extra = () => ({}) }) {
    this.url = url;
    this.rows = Array.from({ length: tasks * rollouts }, (_, index) => {
      const [task, rollout] = [Math.floor(index / rollouts), index % rollouts];
      const row = { _ng_task_index: task, _ng_rollout_index: rollout, responses_create_params: { input: `${task}` } };
      return { ...row, ...extra(task, rollout) };
    });
  }

  /** Runs what is not scored yet, so a second call is `--resume`. Throws where Gym's collector aborts. */
  async run() {
    const open = this.rows.filter((row) => !this.scored.some((each) => keyOf(each) === keyOf(row)));
    await Promise.all(
      open.map(async (row) => {
        const attempt = this.failures.filter((each) => keyOf(each) === keyOf(row)).length;
        if (attempt >= MAX_ATTEMPTS) return;
        const result = await this.#post(attempt > 0 ? { ...row, _ng_attempt_index: attempt } : row);
        const { _ng_task_index, _ng_rollout_index } = row;
        (result._ng_failure_class ? this.failures : this.scored).push({ ...result, _ng_task_index, _ng_rollout_index });
      }),
    );
  }

  async #post(json) {
    for (const deadline = Date.now() + 60_000; ; await sleep(100)) {
      const reply = await send(this.url, '/run', { json }).catch((error) => {
        if (Date.now() > deadline) throw error;
      });
      if (reply?.status >= 400) throw new Error(`the collection is aborted by ${reply.status}: ${reply.text}`);
      if (reply) return reply.json;
    }
  }
}
