import type { ServerResponse } from 'node:http';

/** Thrown for a request that the server never sees. The client gets it as a JSON-RPC error. */
export class Refused extends Error {
  constructor(
    readonly status: number,
    readonly code: number,
    message: string,
    readonly data?: object,
  ) {
    super(message);
  }
}

export function answer(response: ServerResponse, status: number, json?: string): void {
  response.statusCode = status;
  if (json !== undefined) response.setHeader('content-type', 'application/json');
  response.end(json);
}
