// Streamable HTTP at /mcp: checks a request, and hands its messages to the session.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR } from '../rules/json-rpc.js';
import { errorText, isRequest, type Message, readMessages } from './messages.js';
import { answer, Refused } from './replies.js';
import type { Session } from './session.js';

const METHODS = 'GET, POST, DELETE';
const SESSION_NOT_FOUND = -32001;
const UNSUPPORTED_VERSION = -32022;
/** The revisions that have sessions. */
const VERSIONS = ['2025-11-25', '2025-06-18', '2025-03-26', '2024-11-05'];
const NEEDS_SESSION =
  'This MCP server runs as a process for each session, so send initialize first, and then its Mcp-Session-Id.';

export class Endpoint {
  /** Of all the bodies that are still arriving. */
  #heldBytes = 0;

  constructor(
    /** The shared worker has none. */
    private readonly session: Session | undefined,
    private readonly messageBytes: number,
  ) {}

  async serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    let messages: Message[] = [];
    try {
      allowOrigin(request, response);
      if (request.method === 'OPTIONS') return answer(response, 204);
      checkHead(request, response);
      if (request.method === 'POST') messages = await this.#readBody(request);
      await this.#pass(request, messages, response);
    } catch (error) {
      const { status, code, message, data } =
        error instanceof Refused ? error : new Refused(500, INTERNAL_ERROR, String(error));
      answer(response, status, errorText(messages.find(isRequest)?.id, code, message, data));
    }
  }

  async #pass({ method, headers }: IncomingMessage, messages: Message[], response: ServerResponse): Promise<void> {
    const { session } = this;
    const { 'mcp-session-id': id, 'mcp-protocol-version': version } = headers;
    const [first] = messages;
    if (session && first?.method === 'initialize' && isRequest(first) && messages.length === 1)
      return session.initialize(first, response);
    if (typeof version === 'string' && version !== session?.protocolVersion && !VERSIONS.includes(version)) {
      const message = `Unsupported protocol version ${version}. ${NEEDS_SESSION} That takes revision ${VERSIONS[0]} or an earlier one.`;
      throw new Refused(400, UNSUPPORTED_VERSION, message, { supported: VERSIONS, requested: version });
    }
    if (id === undefined) throw new Refused(400, INVALID_REQUEST, NEEDS_SESSION);
    if (id !== session?.id)
      throw new Refused(404, SESSION_NOT_FOUND, `Session not found. ${session?.serverFault ?? ''}`.trim());
    if (method === 'POST') return session.post(messages, response);
    if (method === 'GET') return session.listen(response);
    await session.close();
    answer(response, 200);
  }

  /** A body that is refused is still read to its end, so that its client gets to see the refusal. */
  async #readBody(request: IncomingMessage): Promise<Message[]> {
    const chunks: Buffer[] = [];
    let bytes = 0;
    let fits = true;
    request.on('data', (chunk: Buffer) => {
      fits &&= bytes + chunk.length <= this.messageBytes && this.#heldBytes <= 2 * this.messageBytes;
      if (!fits) return;
      chunks.push(chunk);
      bytes += chunk.length;
      this.#heldBytes += chunk.length;
    });
    await new Promise((resolve) => request.on('end', resolve).on('close', resolve));
    this.#heldBytes -= bytes;
    if (!fits) {
      const message = `A message may have ${this.messageBytes} bytes (limits.body), and those that arrive together twice that.`;
      throw new Refused(413, INVALID_REQUEST, message);
    }
    const messages = request.complete && readMessages(Buffer.concat(chunks).toString());
    if (!messages) throw new Refused(400, PARSE_ERROR, 'The body is not a JSON-RPC message, or a batch of up to 100.');
    return messages;
  }
}

/** The gateway has refused every origin that is not allowed, so a page that gets this far may read its replies. */
function allowOrigin({ method, headers }: IncomingMessage, response: ServerResponse): void {
  if (headers.origin === undefined) return;
  response.setHeader('access-control-allow-origin', headers.origin);
  response.setHeader('access-control-expose-headers', 'mcp-session-id');
  response.setHeader('vary', 'origin');
  if (method !== 'OPTIONS') return;
  response.setHeader('access-control-allow-methods', METHODS);
  response.setHeader('access-control-allow-headers', headers['access-control-request-headers'] ?? '');
}

function checkHead({ method = '', url = '', headers }: IncomingMessage, response: ServerResponse): void {
  if (!/^\/mcp\/?(\?|$)/.test(url))
    throw new Refused(404, INVALID_REQUEST, 'MCP is served at /mcp, over Streamable HTTP.');
  if (!METHODS.split(', ').includes(method)) {
    response.setHeader('allow', METHODS);
    throw new Refused(405, INVALID_REQUEST, `The methods are ${METHODS}.`);
  }
  if (method !== 'DELETE' && !/text\/event-stream|\*\/\*/i.test(headers.accept ?? '*/*'))
    throw new Refused(406, INVALID_REQUEST, 'The client must accept text/event-stream.');
  if (method === 'POST' && !/^application\/json\s*(;|$)/i.test(headers['content-type'] ?? ''))
    throw new Refused(415, INVALID_REQUEST, 'The Content-Type must be application/json.');
}
