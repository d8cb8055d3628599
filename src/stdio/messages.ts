// Reads as much of a JSON-RPC message as it takes to find its way. Its text is passed on, so no number is ever rounded.
import { errorReply, idAsJson } from '../rules/json-rpc.js';
import { scanJson } from '../rules/json-scan.js';

const MAX_BATCH = 100;

export interface Message {
  /** On one line. */
  readonly text: string;
  readonly method: string | undefined;
  /** This and the next two are JSON, so that 1 and "1" differ. */
  readonly id: string | undefined;
  readonly progressToken: string | undefined;
  /** The ID of the request that the message cancels. */
  readonly cancels: string | undefined;
  readonly isError: boolean;
  /** Set in the result of `initialize`. */
  readonly protocolVersion: unknown;
}

interface Fields {
  jsonrpc?: unknown;
  id?: unknown;
  method?: unknown;
  params?: { requestId?: unknown; progressToken?: unknown; _meta?: { progressToken?: unknown } };
  result?: { protocolVersion?: unknown };
  error?: unknown;
}

export const isRequest = ({ method, id }: Message) => method !== undefined && id !== undefined;

function readMessage(fields: Fields | null, text: string): Message {
  const { jsonrpc, id, method, params, result, error } = fields ?? {};
  if (jsonrpc !== '2.0' || (typeof method !== 'string' && result === undefined && error === undefined))
    throw new TypeError('not JSON-RPC');
  return {
    // Valid JSON has line breaks only between its tokens.
    text: text.replace(/[\r\n]/g, ''),
    method: typeof method === 'string' ? method : undefined,
    id: idAsJson(id),
    progressToken: idAsJson(id === undefined ? params?.progressToken : params?._meta?.progressToken),
    cancels: method === 'notifications/cancelled' ? idAsJson(params?.requestId) : undefined,
    isError: error !== undefined,
    protocolVersion: result?.protocolVersion,
  };
}

/** One message, or those of a batch, which the revision of March 2025 allows. Undefined if the text is neither. */
export function readMessages(text: string): Message[] | undefined {
  try {
    const value = JSON.parse(text);
    if (!Array.isArray(value)) return [readMessage(value, text)];
    if (value.length === 0 || value.length > MAX_BATCH) return undefined;
    const skips = new Map();
    return value.map((fields, index) => readMessage(fields, scanJson(text, [String(index)], skips)?.text ?? ''));
  } catch {
    return undefined;
  }
}

export function errorText(id: string | undefined, code: number, message: string, data?: object): string {
  return errorReply(id, JSON.stringify({ code, message, data }));
}
