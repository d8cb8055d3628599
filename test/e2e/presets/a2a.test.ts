// What the a2a preset does with single requests, in the shapes that the A2A SDK sends and answers.
import { expect, test } from 'vitest';
import { embed } from '../../support/sites.js';

const HEAD = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n';
const embedA2a = () => embed({ workers: { count: 3 }, sessions: { preset: 'a2a' } });
const answering = (body, isStream) =>
  isStream
    ? { 'x-raw': JSON.stringify([HEAD, `data: ${JSON.stringify(body)}\n\n`, null]) }
    : { 'x-body': JSON.stringify(body) };
const rpc = (site, method, params, headers = {}) => site.send('/a2a', { json: { id: 1, method, params }, headers });

const BINDINGS = {
  'JSON-RPC': {
    send: (site, message, task, isStream = false, headers = {}) =>
      rpc(
        site,
        isStream ? 'SendStreamingMessage' : 'SendMessage',
        { message },
        { ...answering({ result: { task } }, isStream), ...headers },
      ),
    ofTask: (site, id) => [
      ...['GetTask', 'CancelTask', 'SubscribeToTask'].map((method) => rpc(site, method, { id })),
      rpc(site, 'GetTaskPushNotificationConfig', { taskId: id, id: 'config' }),
    ],
    list: (site, contextId?, tasks = []) =>
      rpc(site, 'ListTasks', { contextId }, answering({ result: { tasks } }, false)),
  },
  REST: {
    send: (site, message, task, isStream = false, headers = {}) =>
      site.send(`/a2a/message:${isStream ? 'stream' : 'send'}`, {
        json: { message },
        headers: { ...answering({ task }, isStream), ...headers },
      }),
    ofTask: (site, id) => [
      site.send(`/a2a/tasks/${id}`),
      site.send(`/a2a/tasks/${id}:cancel`, { method: 'POST' }),
      site.send(`/a2a/tasks/${id}:subscribe`),
      site.send(`/a2a/tasks/${id}/pushNotificationConfigs/config`),
    ],
    list: (site, contextId = '', tasks = []) =>
      site.send(`/a2a/tasks?contextId=${contextId}`, { headers: answering({ tasks }, false) }),
  },
};

test.each(Object.entries(BINDINGS))('over %s, a context and all its tasks are one session', async (_, binding) => {
  const { send, ofTask, list } = binding;
  const site = await embedA2a();
  for (const [contextId, first, isStream] of [
    ['given', { contextId: '' }, false],
    ['streamed', {}, true],
    ['chosen', { context_id: 'chosen' }, true],
  ] as const) {
    const [one, two, listed] = [1, 2, 3].map((number) => ({ id: `${contextId}-${number}`, contextId }));
    const { owner } = await send(site, first, one, isStream);
    // A task that takes long must not hold up another in its context.
    const slow = send(site, { taskId: one.id }, one, false, { 'x-gate': contextId });
    const replies = [await send(site, { contextId }, two, isStream), await list(site, contextId, [one, listed])];
    site.openGate(contextId);
    replies.push(await slow, ...(await Promise.all([one, two, listed].flatMap(({ id }) => ofTask(site, id)))));
    expect(replies.map((reply) => [reply.status, reply.owner])).toEqual(Array(15).fill([200, owner]));
  }
  expect((await site.status()).sessions).toMatchObject({ open: 3, unseeded: 0 });
  expect((await list(site, 'unused')).status).toBe(200);
  expect(await list(site)).toMatchObject({ status: 501, text: expect.stringContaining('Name a contextId') });

  await site.killWorker(site.owner('given').owner);
  const late = [send(site, { contextId: 'given' }, {}), list(site, 'given'), ...ofTask(site, 'given-2')];
  for (const reply of await Promise.all(late))
    expect(reply).toMatchObject({ status: 404, text: expect.stringMatching(/Task not found.*exited/) });
});

test("any other refusal has its cause where each binding's client looks for it", async () => {
  const site = await embed({ workers: { count: 1 }, sessions: { preset: 'a2a' } });
  const error = { message: expect.stringContaining('no whole reply came') };
  for (const message of [{}, { contextId: 'c' }]) {
    const [overRpc, overRest] = await Promise.all(
      Object.values(BINDINGS).map(({ send }) => send(site, message, {}, false, { 'x-drop': '1' })),
    );
    expect(overRpc).toMatchObject({ status: 502, json: { jsonrpc: '2.0', error } });
    expect(overRest).toMatchObject({ status: 502, json: { error } });
  }
});

test('a task whose client has left before the reply is still found', async () => {
  const site = await embed({ workers: { count: 1 }, sessions: { preset: 'a2a' } });
  const sent = BINDINGS.REST.send(site, { contextId: 'c' }, { id: 't' }, false, { 'x-gate': 'done' });
  await expect.poll(() => site.events({ event: 'request' })).toHaveLength(1);
  sent.abort();
  await BINDINGS.REST.list(site, 'c');
  site.openGate('done');
  await expect.poll(async () => (await site.send('/a2a/tasks/t')).status).toBe(200);
});

test('suggest names the preset for a client that never asks for the agent card', async () => {
  const site = await embed({ workers: { count: 1 } });
  for (let turn = 0; turn < 3; turn++) {
    const task = { id: crypto.randomUUID(), contextId: crypto.randomUUID() };
    await BINDINGS['JSON-RPC'].send(site, {}, task);
    await BINDINGS['JSON-RPC'].send(site, { taskId: task.id, contextId: task.contextId }, task);
    await rpc(site, 'GetTask', { id: task.id }, answering({ result: task }, false));
  }
  await expect.poll(async () => (await site.cli('suggest', '--json')).json().sessions).toEqual({ preset: 'a2a' });
});
