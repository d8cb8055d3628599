import { chromium } from 'playwright-core';
import { onTestFinished } from 'vitest';

const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  // Apps ask other hosts for fonts and the like.
  '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost',
];

/** A Chromium that lasts for one test, and reaches nothing but loopback. Names that end in .test lead there too. */
export async function openBrowser() {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: QUIET });
  onTestFinished(() => browser.close());
  return browser;
}
