# Gradio 5 or later, at any mount path: browsers, its login, gradio_client, the call API and its MCP server.
sessions:
  preset: parts/health.yaml
  routes:
    # The client invents session_hash, and sends it in any order. In a browser it starts on that browser's worker.
    - match: POST /**/gradio_api/queue/join
      id: &in-body { json: session_hash, first_sight: seed }
      learn: &event { json: event_id }
    - match: GET /**/gradio_api/queue/data
      id: { query: session_hash, first_sight: seed }
    # Gradio takes the end of this stream for the closing of the tab.
    - match: GET /**/gradio_api/heartbeat/*
      id: { path: "/**/heartbeat/{id}", first_sight: seed }
      role: end
      lasts: stream
    - {
        match: POST /**/gradio_api/call/**,
        when: { json: { session_hash: { present: true } } },
        id: *in-body,
        learn: *event,
      }
    - { match: POST /**/gradio_api/call/**, role: seed, learn: *event }
    - { match: ["GET /**/gradio_api/call/v2/*/{id}", "GET /**/gradio_api/call/*/{id}"], role: end, lasts: stream }
    - match:
        [
          POST /**/gradio_api/run/*,
          POST /**/gradio_api/api/*,
          POST /**/gradio_api/cancel,
          POST /**/gradio_api/component_server,
        ]
      when: { json: { session_hash: { present: true } } }
      id: *in-body
    - { match: GET /**/gradio_api/deep_link, id: { query: session_hash } }
    # Live input goes by its event, and streamed output by its session.
    - { match: "GET|POST /**/gradio_api/stream/{id}/*" }
    # An upload and the stream of its progress must meet, whichever comes first.
    - match: [POST /**/gradio_api/upload, GET /**/gradio_api/upload_progress]
      when: { query: { upload_id: { present: true } } }
      id: { query: upload_id, first_sight: seed }
      role: end
    # Its MCP server keeps a session only for the older transport, HTTP+SSE.
    - { match: GET /**/gradio_api/mcp/sse, role: seed, lasts: stream, learn: { event: endpoint, query: session_id } }
    - { match: POST /**/gradio_api/mcp/messages, id: { query: session_id } }
    - { match: GET /**/gradio_api/mcp/*, role: stateless, endless: true }
    # Only one worker knows a login. A program that neither logs in nor asks for a page gets no cookie.
    - { match: POST /**/login, id: &browser { gateway_cookie: true }, starts_anew: true }
    - match: /**
      when: { any: [{ header: { cookie: { present: true } } }, { header: { accept: { contains: text/html } } }] }
      id: *browser
recognize: /**/gradio_api/*
