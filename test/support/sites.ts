import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { NODE_WORKER, Site } from './site.js';

const DEFAULTS = { engine: process.env.ENGINE, workers: { command: NODE_WORKER, count: 2, stop_timeout: 1 } };

/** A site that lasts for one test. */
export function newSite(config = {}) {
  const site = new Site();
  onTestFinished(() => site.dispose());
  return site.configure(DEFAULTS).configure(config);
}

export function start(config = {}) {
  return newSite(config).start();
}

/** Like `start`, with the gateway in the test's own process. `Site.embed` says which tests that suits. */
export function embed(config = {}) {
  return newSite(config).embed();
}

const gymSite = (sessions, config) =>
  newSite({ sessions: { preset: 'nemo-gym-resources', ...sessions } }).configure(config);

export function startGym(sessions = {}, config = {}) {
  return gymSite(sessions, config).start();
}

export function embedGym(sessions = {}, config = {}) {
  return gymSite(sessions, config).embed();
}

/** A running gateway that the tests of one group share. */
export function sharedSite(config = {}) {
  const site = new Site();
  beforeAll(() => site.configure(DEFAULTS).configure(config).start());
  afterAll(() => site.dispose());
  return site;
}

export const NO_COMMAND = { command: undefined, count: undefined };
