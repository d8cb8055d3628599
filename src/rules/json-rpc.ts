// What the bridge, a front and recovery all need of JSON-RPC. An ID is kept as JSON, so that 1 and "1" differ.

export const PARSE_ERROR = -32700;
export const INVALID_REQUEST = -32600;
export const INTERNAL_ERROR = -32603;

/** Undefined if the value cannot be an ID. */
export function idAsJson(value: unknown): string | undefined {
  return typeof value === 'string' || typeof value === 'number' ? JSON.stringify(value) : undefined;
}

export function errorReply(id: string | undefined, errorJson: string): string {
  return `{"jsonrpc":"2.0","id":${id ?? null},"error":${errorJson}}`;
}
