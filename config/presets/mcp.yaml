# MCP servers with sessions, at any mount path: Streamable HTTP (2025 revisions) and HTTP+SSE (2024-11-05).
sessions:
  preset: parts/health.yaml
  id: { header: mcp-session-id }
  routes:
    - { match: DELETE /**, when: &named { header: { mcp-session-id: { present: true } } }, role: close }
    - { match: /**, when: *named }
    # HTTP+SSE: the URL that the stream announced, as the Python and the TypeScript SDK spell it.
    - { match: POST /**, when: { query: { session_id: { present: true } } }, id: { query: session_id } }
    - { match: POST /**, when: { query: { sessionId: { present: true } } }, id: { query: sessionId } }
    - { match: POST /**, when: { json: { method: initialize } }, role: seed }
    # A stream that names a protocol version is Streamable HTTP's, which announces no endpoint.
    - match: GET /**
      when: { header: { accept: { contains: text/event-stream }, mcp-protocol-version: { present: false } } }
      role: seed
      lasts: stream
      learn:
        - { event: endpoint, query: session_id }
        - { event: endpoint, query: sessionId }
        - { header: mcp-session-id }
  refusals:
    # A 404 tells the client to initialize again.
    session_lost: &gone
      status: 404
      json: { jsonrpc: "2.0", id: "{json.id?}", error: { code: -32001, message: "Session not found. {message}" } }
    session_closed: *gone
    owner_gone: *gone
    bad_request:
      json: { jsonrpc: "2.0", id: null, error: { code: -32700, message: "{message}" } }
  close:
    request: DELETE {path}
    headers: { mcp-session-id: "{id}" }
    # A server may decline to let clients close sessions.
    done: 405
