// What recovery must know of MCP, under `sessions.replay.protocol: mcp`. Its calls are JSON-RPC messages that all look alike
// from outside, yet some must never be replayed, some need not be, and much of a reply's stream says nothing of the session.

import { isObject, JsonText } from '../rules/json.js';
import { idAsJson } from '../rules/json-rpc.js';
import type { Rules } from '../rules/rules.js';
import type { Gap } from '../sessions/gaps.js';
import type { Recorded, RecordedEvent, RecordedReply, RpcCall } from '../sessions/recorded.js';

const MAX_BATCH = 256;

export interface McpRequest {
  readonly rpc: RpcCall;
  /** Set if the request is not recorded as a call. */
  readonly instead?: Recorded<never>;
  readonly listsTools?: boolean;
}

/** `isRuled` says that the request's route decides whether it may be replayed, whatever the server says of its tools. */
export function readMcpRequest(json: JsonText, isRuled: boolean): McpRequest {
  // Clients of March 2025 may send several messages in one array.
  const batch: string[] = [];
  while (!isObject(json.value) && json.at(`${batch.length}`) !== undefined) {
    // A message that is not read could call a tool that must not run twice.
    if (batch.push(`${batch.length}.`) > MAX_BATCH) return { rpc: {}, instead: 'too_large' };
  }
  const calls = ['', ...batch].filter((at) => json.at(`${at}method`) === 'tools/call');
  const tools = isRuled || calls.length === 0 ? undefined : calls.map((at) => String(json.at(`${at}params.name`)));
  const [method, id] = [json.at('method'), idAsJson(json.at('id'))];
  if (calls.some((at) => json.at(`${at}params.task`))) return { rpc: { id }, instead: 'task' };
  if (method === 'ping') return { rpc: { id }, instead: 'skip' };
  if (method === 'notifications/cancelled') return { rpc: { cancels: idAsJson(json.at('params.requestId')) } };
  if (method !== undefined || id === undefined) return { rpc: { id, tools }, listsTools: method === 'tools/list' };
  // Of all the server's questions, only a ping has an empty answer.
  return {
    rpc: { isAnswer: true },
    instead: json.text.length < 256 && /"result"\s*:\s*\{\s*\}/.test(json.text) ? 'skip' : undefined,
  };
}

/**
 * Whether an event says nothing about the session, so that a replay need not give it, and a resend may follow it. That is
 * an empty event of any app, and in MCP also progress, a log message, any other notification, and a ping.
 */
export function isNoise({ protocol }: Rules, [, data]: RecordedEvent): boolean {
  if (data.length === 0) return true;
  const json = protocol === 'mcp' && data.includes('"method"') ? JsonText.tryParse(data.toString()) : undefined;
  const method = json?.at('method');
  return typeof method === 'string' && (method === 'ping' || json?.at('id') === undefined);
}

/** Whether an event that is no noise is the call's result or error, and not a question. */
export function isMcpResult(data: Buffer): boolean {
  return !data.includes('"method"') || JsonText.tryParse(data.toString())?.at('method') === undefined;
}

/** A task runs on after its call, and a state is sealed with a key of its process. No replay could give either back. */
export function gapInMcpResult(data: Buffer): Gap | undefined {
  const json =
    data.includes('"taskId"') || data.includes('"requestState"') ? JsonText.tryParse(data.toString()) : undefined;
  return ['task.taskId', 'taskId', 'requestState'].some((field) => json?.at(`result.${field}`)) ? 'task' : undefined;
}

export function toolsInMcpResult(data: Buffer): RecordedReply['tools'] {
  const tools = JsonText.tryParse(data.toString(), true)?.at('result.tools');
  if (!Array.isArray(tools)) return undefined;
  return tools.filter(isObject).map(({ name, annotations }) => {
    const hints = isObject(annotations) ? annotations : {};
    const isRepeatable = hints.readOnlyHint === true || hints.idempotentHint === true;
    return [String(name), !isRepeatable && (hints.destructiveHint === true || hints.openWorldHint === true)];
  });
}
