import { describe, expect, test } from 'vitest';
import { readMcpRequest } from '../../src/recovery/mcp.js';
import { JsonText } from '../../src/rules/json.js';

const ping = (id: number) => ({ jsonrpc: '2.0', id, method: 'ping' });
const pings = (count: number) => Array.from({ length: count }, (_, id) => ping(id));
const PAY = { jsonrpc: '2.0', id: 'last', method: 'tools/call', params: { name: 'pay' } };

describe.each([
  ['parsed whole', true],
  ['scanned', false],
])('no tool call goes unseen in a batch that is %s', (_, parseWhole) => {
  const read = (batch: unknown[]) => readMcpRequest(new JsonText(JSON.stringify(batch), parseWhole), false);

  test.each([
    ['as the last message that is read', pings(255)],
    ['after items that are no messages', [ping(1), {}, null, 0]],
  ])('%s', (_, before) => {
    expect(read([...before, PAY])).toMatchObject({ rpc: { tools: ['pay'] } });
  });

  test('a longer batch costs its session the journal', () => {
    expect(read([...pings(256), PAY]).instead).toBe('too_large');
  });
});
