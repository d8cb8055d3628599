/** Fails a CI run in which a test was skipped, and ends every run with one plain line of counts. */
export default class NoSkips {
  onTestRunEnd(modules) {
    const states = modules.flatMap((module) => [...module.children.allTests()].map((test) => test.result().state));
    const count = (state) => states.filter((each) => each === state).length;
    const skipped = states.length - count('passed') - count('failed');
    console.log(`${count('passed')} passed, ${count('failed')} failed, ${skipped} skipped`);
    if (skipped > 0 && process.env.CI) process.exitCode = 1;
  }
}
