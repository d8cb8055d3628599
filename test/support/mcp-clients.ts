// The clients of MCP's TypeScript and Python SDKs behind one interface, so that a case is written once for both.
// They are made for the servers that test/fixtures/mcp-features-server.js describes, and leave marks as those do.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import {
  CallToolResultSchema,
  CreateMessageRequestSchema,
  CreateTaskResultSchema,
  ElicitRequestSchema,
  ListRootsRequestSchema,
  LoggingMessageNotificationSchema,
  McpError,
} from '@modelcontextprotocol/sdk/types.js';
import { FIXTURES, waitFor } from './site.js';

export interface Options {
  url: string;
  /** Where the marks, the gates and the tokens are. */
  directory: string;
  cell: string;
  /** The client's answer to each question of the server. */
  answer: number;
  /** The gate that the client waits for before it answers. */
  answerGate?: string;
}

export interface Session {
  open(options: Options): Promise<void>;
  /** Gives the text of the tool's result. */
  call(tool: string, args: object): Promise<string>;
  /** Starts the call that `cancelCall` cancels. */
  startCall(tool: string, args: object): Promise<void>;
  cancelCall(reason: string): Promise<void>;
  /** Calls a tool as a task, asks once how the task is doing, and then waits for its result. */
  runTask(tool: string, args: object): Promise<string>;
  listTools(): Promise<void>;
  /** Drops the connections without a DELETE, as many clients do. */
  leave(): Promise<void>;
}

/** The server or the gateway said no in a way that MCP knows: with a JSON-RPC error, or with 404. */
export class Refusal extends Error {}

function asRefusal(error): never {
  if (error instanceof McpError || error.code === 404) throw new Refusal(error.message);
  throw new Error(`${error.message} (${error.code ?? error.cause})`);
}

function textOf({ isError, content: [{ text }] }) {
  if (isError) throw new Error(text);
  return text;
}

/** Sends a request again with the token that is now in the file, if the last token gets 401. */
function fetchWithToken(file: string) {
  let token = fs.readFileSync(file, 'utf8');
  return async (url, init) => {
    const send = () => fetch(url, { ...init, headers: [...init.headers, ['authorization', `Bearer ${token}`]] });
    const response = await send();
    if (response.status !== 401) return response;
    await response.body?.cancel();
    token = fs.readFileSync(file, 'utf8');
    return send();
  };
}

// The SDK's own timeout is a JSON-RPC error too, and must not pass for the gateway's.
const PATIENT = { timeout: 3_600_000 };

export class TypeScriptSession implements Session {
  #client = new Client({ name: 'test', version: '1' }, { capabilities: { sampling: {}, elicitation: {}, roots: {} } });
  #cancellation = new AbortController();
  #transport: StreamableHTTPClientTransport;
  #mark: (name: string) => void;

  async open({ url, directory, cell, answer, answerGate }: Options) {
    this.#mark = (name) => fs.writeFileSync(join(directory, `mark-${cell}-${name}`), '');
    const answered = async () => {
      this.#mark('asked');
      if (answerGate) await waitFor(() => fs.existsSync(join(directory, `gate-${answerGate}`)));
      return answer;
    };
    this.#client.setRequestHandler(CreateMessageRequestSchema, async () => ({
      role: 'assistant',
      model: 'none',
      content: { type: 'text', text: String(await answered()) },
    }));
    this.#client.setRequestHandler(ElicitRequestSchema, async () => ({
      action: 'accept',
      content: { amount: await answered() },
    }));
    this.#client.setRequestHandler(ListRootsRequestSchema, async () => ({
      roots: [{ uri: 'file:///project', name: String(await answered()) }],
    }));
    this.#client.setNotificationHandler(LoggingMessageNotificationSchema, () => this.#mark('logged'));

    const tokenFile = join(directory, `token-${cell}`);
    this.#transport = new StreamableHTTPClientTransport(new URL(url), {
      requestInit: { headers: { 'x-cell': cell } },
      fetch: fs.existsSync(tokenFile) ? fetchWithToken(tokenFile) : undefined,
    });
    await this.#client.connect(this.#transport, PATIENT);
  }

  call(name, args) {
    const options = { ...PATIENT, onprogress: () => this.#mark('progressed') };
    return this.#client.callTool({ name, arguments: args }, undefined, options).then(textOf, asRefusal);
  }

  async startCall(name, args) {
    const options = { ...PATIENT, signal: this.#cancellation.signal };
    this.#client.callTool({ name, arguments: args }, undefined, options).catch(() => {});
  }

  async cancelCall(reason) {
    this.#cancellation.abort(reason);
  }

  async runTask(name, args) {
    // Without a `ttl`, the Python server leaves out a field that this client requires.
    const request = { method: 'tools/call', params: { name, arguments: args, task: { ttl: 600_000 } } };
    const { tasks } = this.#client.experimental;
    const { task } = await this.#client.request(request, CreateTaskResultSchema, PATIENT).catch(asRefusal);
    await tasks.getTask(task.taskId, PATIENT).catch(asRefusal);
    return tasks.getTaskResult(task.taskId, CallToolResultSchema, PATIENT).then(textOf, asRefusal);
  }

  async listTools() {
    await this.#client.listTools(undefined, PATIENT).catch(asRefusal);
  }

  async ping() {
    await this.#client.ping(PATIENT).catch(asRefusal);
  }

  delete() {
    return this.#transport.terminateSession();
  }

  leave() {
    return this.#client.close();
  }
}

/** One process holds all of the Python client's sessions, since importing the SDK takes a second. */
export class PythonClient {
  #child = spawn(process.env.PYTHON, [join(FIXTURES, 'mcp_features_client.py')]);
  #exited = once(this.#child, 'close');
  #waiting = new Map();
  #nextId = 0;
  #stderr = '';
  ready = this.#outcomeOf('ready');

  constructor() {
    this.#child.stderr.on('data', (data) => {
      this.#stderr += data;
    });
    // A write to a process that has exited fails its own command.
    this.#child.stdin.on('error', () => {});
    createInterface({ input: this.#child.stdout }).on('line', (line) => {
      const { id, ...outcome } = JSON.parse(line);
      this.#waiting.get(id)(outcome);
    });
  }

  async #outcomeOf(id) {
    const { value, refusal, failure } = await Promise.race([
      new Promise((resolve) => this.#waiting.set(id, resolve)),
      this.#exited.then(() => ({ failure: `the Python client exited: ${this.#stderr}` })),
    ]);
    if (refusal) throw new Refusal(refusal);
    if (failure) throw new Error(failure);
    return value;
  }

  newSession(): Session {
    const session = this.#nextId++;
    const send = (method, args) => {
      const id = this.#nextId++;
      this.#child.stdin.write(`${JSON.stringify({ id, session, method, args })}\n`);
      return this.#outcomeOf(id);
    };
    const methods = ['open', 'call', 'startCall', 'cancelCall', 'runTask', 'listTools', 'leave'];
    return Object.fromEntries(methods.map((method) => [method, (...args) => send(method, args)]));
  }

  async stop() {
    this.#child.kill('SIGKILL');
    await this.#exited;
  }
}
