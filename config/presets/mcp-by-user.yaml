# MCP servers that keep state by user: all of a user's MCP sessions go to one worker. A proxy names the user in x-user-id.
sessions:
  preset: parts/health.yaml
  id: { header: x-user-id }
  # These stand apart from the source, so that they still hold where a config names the user in another place.
  first_sight: seed
  require_id: trusted
  learn: []
  inner_id:
    - { header: mcp-session-id }
    # HTTP+SSE, as the Python, TypeScript and Go SDKs spell it.
    - { query: session_id }
    - { query: sessionId }
    - { query: sessionid }
  routes:
    # A client asks for these before it has logged in.
    - match: [GET /.well-known/**, OPTIONS /**]
      when: { header: { mcp-session-id: { present: false } } }
      role: stateless
    - { match: DELETE /**, closes_inner_id: true }
    - { match: /**, when: { header: { mcp-session-id: { present: true } } } }
    # A client shows the refusal of its first request, whereas it hides that of the stream on which it listens.
    - match: POST /**
      when: { json: { method: initialize } }
      starts_anew: next
      learn: { header: mcp-session-id }
      learn_as: inner_id
    # A client of the 2026 revision never initializes, and one of HTTP+SSE cannot until it has its stream.
    - { match: POST /**, when: { header: { mcp-method: tools/call } }, starts_anew: next }
    - match: GET /**/sse
      starts_anew: next
      replay: never
      learn:
        - { event: endpoint, query: session_id }
        - { event: endpoint, query: sessionId }
        - { event: endpoint, query: sessionid }
      learn_as: inner_id
    # A client of a server without sessions listens on these, and may leave them at any moment.
    - { match: POST /**, when: { json: { method: subscriptions/listen } }, safe: true, endless: true }
    - { match: GET /**, when: { header: { accept: { contains: text/event-stream } } }, safe: true, endless: true }
  replay: { protocol: mcp }
  refusals:
    # A 404 tells the client to initialize again.
    session_lost: &gone
      status: 404
      json: { jsonrpc: "2.0", id: "{json.id?}", error: { code: -32001, message: "Session not found. {message}" } }
    session_closed: *gone
    owner_gone: *gone
    bad_request: &invalid
      json: { jsonrpc: "2.0", id: "{json.id?}", error: { code: -32600, message: "{message}" } }
    untrusted_client: *invalid
  close: false
