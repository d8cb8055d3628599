import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { FIXTURES } from '../support/site.js';

const parse = (workers = {}, rest = {}) =>
  parseConfig(
    { runtime_dir: '/tmp/x', workers: { command: 'node stdio-server.js', stdio: true, ...workers }, ...rest },
    FIXTURES,
  );

test('stdio implies the mcp preset, a worker for each session and a short idle timeout, which the file can change', () => {
  expect(parse()).toMatchObject({
    preset: 'mcp',
    workers: { perSession: { max: 64, warm: 2 }, listensOn: 'socket' },
    policy: { idleTimeoutMs: 600_000 },
    warnings: [],
  });
  expect(parse({ start_timeout: '2m' }).workers.stdio.initializeTimeoutMs).toBe(120_000);
  const { policy, rules } = parse({}, { sessions: { idle_timeout: '1h', routes: [{ match: '/own' }] } });
  expect([policy.idleTimeoutMs, rules.routes[0].match]).toEqual([3_600_000, ['/own']]);
});

test.each([
  [{ per_session: false }, {}, 'cannot be off'],
  [{ preload: true }, {}, 'is for uvicorn apps'],
  [{ command: 'node a.js {port}' }, {}, 'listens nowhere'],
  [{ command: undefined, addresses: [9001] }, {}, 'workers.stdio'],
  [{ allowed_origins: ['*'] }, {}, 'is not an origin'],
  [{ allowed_origins: ['https://a.example/path'] }, {}, 'is not an origin'],
  [{}, { sessions: { preset: 'header' } }, 'go by Mcp-Session-Id'],
])('stdio refuses %j %j', (workers, rest, error) => {
  expect(() => parse(workers, rest)).toThrow(error);
});

test('stdio points out an address off loopback, and a file that the server will not find', () => {
  expect(parse({ cwd: '{dir}' }, { listen: '0.0.0.0:8000' }).warnings).toEqual([
    expect.stringMatching('authenticates nobody'),
    expect.stringMatching('look for stdio-server.js in its own empty directory'),
  ]);
});
