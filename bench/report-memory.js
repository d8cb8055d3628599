// Loaded into the gateway by benchmarks: on SIGUSR2 it lets idle connections close, collects garbage, and reports.
import fs from 'node:fs';

process.on('SIGUSR2', () =>
  setTimeout(() => {
    globalThis.gc();
    const path = `${process.env.FIXTURE_DIR}/memory`;
    fs.writeFileSync(`${path}.new`, JSON.stringify(process.memoryUsage()));
    fs.renameSync(`${path}.new`, path);
  }, 1000),
);
