# OpenEnv servers: a WebSocket is a session, and so is a JSON-RPC session on POST /mcp.
# A worker says that it is full only after accepting, so set workers.max_sessions.
sessions:
  preset: parts/health.yaml
  routes:
    # The web interface drives one environment, which each process keeps for itself.
    - { match: [/web/**, GET /ws/ui], role: pinned }
    - match: [GET /**/ws, GET /**/mcp]
      when: { websocket: true }
      role: seed
      lasts: stream
      answered: true
      replay: messages
    - match: POST /**/mcp
      when: { json: { method: openenv/session/create } }
      role: seed
      learn: { json: result.session_id }
      # Failures are JSON-RPC errors under status 200.
      success: &no-error { json: { error: { present: false } } }
    - match: POST /**/mcp
      when: { json: { method: openenv/session/close } }
      role: close
      id: &named { json: params.session_id }
      success: *no-error
      refusals: &unknown
        session_lost: &error
          status: 200
          json:
            jsonrpc: "2.0"
            id: "{json.id?}"
            error: { code: -32602, message: "Unknown session_id. {message}", data: { failure_kind: "{kind}" } }
        owner_gone: *error
    - { match: POST /**/mcp, id: *named, refusals: *unknown }
  replay:
    # Each reset makes up an ID, which only the message `state` shows. The other two are how long repl_env's code has run.
    ignore: [data.episode_id, data.observation.result.execution_time, data.total_execution_time]
  close:
    request: POST {path}
    json: { jsonrpc: "2.0", id: 1, method: openenv/session/close, params: { session_id: "{id}" } }
