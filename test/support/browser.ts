import { type Browser, chromium } from 'playwright-core';
import { afterAll, beforeAll, onTestFinished } from 'vitest';

const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  // Apps ask other hosts for fonts and the like.
  '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost',
];

const launch = () => chromium.launch({ executablePath: process.env.CHROMIUM, args: QUIET });

/** A Chromium that lasts for one test, and reaches nothing but loopback. Names that end in .test lead there too. */
export async function openBrowser() {
  const browser = await launch();
  onTestFinished(() => browser.close());
  return browser;
}

/** Like `openBrowser`, for all the tests of a file. Gives a function that opens a page, which lasts for one test. */
export function sharedBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launch();
  });
  afterAll(() => browser.close());
  return async (options = {}) => {
    const page = await browser.newPage(options);
    onTestFinished(() => page.close());
    return page;
  };
}
