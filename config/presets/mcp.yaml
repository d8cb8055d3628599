# MCP servers at any mount path: HTTP+SSE (2024), Streamable HTTP with sessions (2025), and request state and tasks (2026).
sessions:
  preset: parts/health.yaml
  id: { header: mcp-session-id }
  routes:
    - { match: DELETE /**, when: &named { header: { mcp-session-id: { present: true } } }, role: close }
    - { match: /**, when: *named }
    # HTTP+SSE: the URL that the stream announced, as the Python, TypeScript and Go SDKs spell it.
    - { match: POST /**, when: { query: { session_id: { present: true } } }, id: { query: session_id } }
    - { match: POST /**, when: { query: { sessionId: { present: true } } }, id: { query: sessionId } }
    - { match: POST /**, when: { query: { sessionid: { present: true } } }, id: { query: sessionid } }
    - { match: POST /**, when: { json: { method: initialize } }, role: seed }
    - { match: POST /**, when: { json: { method: subscriptions/listen } }, role: stateless, endless: true }
    - match: POST /**
      when:
        {
          json: { method: [server/discover, ping, tools/list, prompts/list, resources/list, resources/templates/list] },
        }
      role: stateless
    # Without sessions, a call that needs more input, or that runs as a task, gives out a value which must come back.
    - match: POST /**
      when:
        json:
          method: [tools/call, prompts/get, resources/read, tasks/get, tasks/update, tasks/result, tasks/cancel]
      id: [{ json: params.taskId }, { json: params.requestState, hash: true }]
      learn: [{ json: result.taskId }, { json: result.task.taskId }, { json: result.requestState, hash: true }]
      maybe_shared: true
      # What is gone here is a parameter of the call, and no session.
      refusals:
        session_lost: &invalid
          status: 404
          json: { jsonrpc: "2.0", id: "{json.id?}", error: { code: -32602, message: "{message}" } }
        session_closed: *invalid
        owner_gone: *invalid
    # Any stream that announces an endpoint is a session. One that was asked for as a stream also waits for room.
    - match: GET /**
      when: { header: { accept: { contains: text/event-stream } } }
      role: seed
      lasts: stream
      endless: true
      learn: &endpoint
        - { event: endpoint, query: session_id }
        - { event: endpoint, query: sessionId }
        - { event: endpoint, query: sessionid }
        - { header: mcp-session-id }
    # The last route would hide those of parts/health.yaml.
    - { match: GET /livez, role: live, app_first: true }
    - { match: [GET /readyz, GET /healthz, GET /health], role: health, app_first: true }
    - { match: GET /**, lasts: stream, learn: *endpoint }
  replay: { protocol: mcp }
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
