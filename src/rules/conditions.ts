// Evaluates the tests of a route's `when`, `success` and `rerun.on_reply`.
import type { RequestView } from './request-view.js';
import type { Condition, Test } from './schema.js';

/** Values are compared as text, since a header cannot say whether it holds 1 or "1". */
function passes(value: unknown, test: Test): boolean {
  const present = value !== undefined && value !== null;
  const equals = (wanted: unknown) =>
    wanted === null ? !present : present && typeof value !== 'object' && String(value) === String(wanted);
  if (Array.isArray(test)) return test.some(equals);
  if (typeof test !== 'object' || test === null) return equals(test);
  if (test.present !== undefined && test.present !== present) return false;
  if (test.not !== undefined && equals(test.not)) return false;
  return test.contains === undefined || (typeof value === 'string' && value.includes(test.contains));
}

export function allPass(tests: Record<string, Test> | undefined, lookup: (name: string) => unknown): boolean {
  for (const name in tests) if (!passes(lookup(name), tests[name] as Test)) return false;
  return true;
}

/** The body is tested after the head, so that a request whose head fails a test is never buffered. */
export function conditionHolds(condition: Condition, view: RequestView): boolean {
  return (
    (condition.websocket ?? view.head.websocket) === view.head.websocket &&
    allPass(condition.header, (name) => view.head.header(name.toLowerCase())) &&
    allPass(condition.query, (name) => view.query(name).at(-1)) &&
    allPass(condition.json, (path) => view.json()?.at(path)) &&
    (condition.any?.some((each) => conditionHolds(each, view)) ?? true)
  );
}
