// For each kind of app, how its client starts a session and makes a call.
import { randomUUID } from 'node:crypto';

export const padded = (bytes) => Buffer.from(JSON.stringify({ padding: 'x'.repeat(bytes - 14) }));
export const SMALL = padded(300);
export const PAGE = padded(2000);
export const eventOf = (body) => `event: message\r\ndata: ${body}\r\n\r\n`;

const lines = (fields) => fields.map((field) => `${field}\r\n`).join('');
const rpc = (method, params) => Buffer.from(JSON.stringify({ jsonrpc: '2.0', id: 1, method, params }));
const INITIALIZE = rpc('initialize', { protocolVersion: '2025-06-18', capabilities: {} });
const TOOL_CALL = rpc('tools/call', { name: 'echo', arguments: { text: 'x'.repeat(200) } });
const TOOL_RESULT = Buffer.from(eventOf(TOOL_CALL));
const MCP_START = lines([
  'POST /mcp HTTP/1.1',
  'host: bench',
  'accept: application/json, text/event-stream',
  'accept-encoding: gzip, deflate',
  'user-agent: python-httpx/0.28.1',
  'content-type: application/json',
  'mcp-protocol-version: 2025-06-18',
]);
const BROWSER_START = lines([
  'GET /page?tab=2 HTTP/1.1',
  'Host: bench',
  'Connection: keep-alive',
  'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"',
  'sec-ch-ua-mobile: ?0',
  'sec-ch-ua-platform: "Linux"',
  'User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36',
  'Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8',
  'Sec-Fetch-Site: same-origin',
  'Sec-Fetch-Mode: navigate',
  'Sec-Fetch-User: ?1',
  'Sec-Fetch-Dest: document',
  'Referer: http://bench/page?tab=1',
  'Accept-Encoding: gzip, deflate, br, zstd',
  'Accept-Language: en-US,en;q=0.9',
]);
const OTHER_COOKIES = `_ga=GA1.1.1234567890.1760000000; theme=dark; csrftoken=${'c'.repeat(32)}; consent=all`;

export async function seed(caller, proxy, id = randomUUID()) {
  const session = {
    routed: proxy.routed,
    name: Buffer.from(JSON.stringify({ resources_session_id: id, episode_id: { rollout_id: id, attempt: 0 } })),
  };
  await caller.post('/seed_session', session.name, session);
  return session;
}

async function initialize(caller, { routed }) {
  const session = { routed };
  const { head } = await caller.send(MCP_START, INITIALIZE, session, Buffer.from(eventOf(INITIALIZE)));
  session.start = `${MCP_START}${/mcp-session-id: [^\r]*/i.exec(head)[0]}\r\n`;
  return session;
}

export const callTool = (caller, session) => caller.send(session.start, TOOL_CALL, session, TOOL_RESULT);

export function loadPage(caller, session) {
  const cookies = session.cookie ? `${OTHER_COOKIES}; ${session.cookie}` : OTHER_COOKIES;
  return caller.send(`${BROWSER_START}Cookie: ${cookies}\r\n`, undefined, session, PAGE);
}

async function visit(caller, { routed }) {
  const session = { routed };
  await loadPage(caller, session);
  await loadPage(caller, session);
  return session;
}

/** By the name of the gateway's preset. */
export const START_SESSION = { 'nemo-gym-resources': seed, mcp: initialize, browser: visit };
