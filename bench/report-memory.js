// Loaded into the gateway by benchmarks: on SIGUSR2 it lets idle connections close, collects garbage, and reports.
import fs from 'node:fs';
import { monitorEventLoopDelay } from 'node:perf_hooks';

const delays = monitorEventLoopDelay({ resolution: 5 });
delays.enable();

process.on('SIGUSR2', () =>
  setTimeout(() => {
    const longestPauseMs = delays.max / 1e6;
    globalThis.gc();
    setTimeout(() => {
      const path = `${process.env.FIXTURE_DIR}/memory`;
      delays.reset();
      fs.writeFileSync(`${path}.new`, JSON.stringify({ ...process.memoryUsage(), longestPauseMs }));
      fs.renameSync(`${path}.new`, path);
    }, 500);
  }, 1000),
);
