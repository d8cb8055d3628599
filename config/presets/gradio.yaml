# Gradio's queue and call API, at any mount path. The client invents session_hash, and sends it in any order.
sessions:
  preset: parts/health.yaml
  routes:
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
        match: POST /**/gradio_api/call/*,
        when: { json: { session_hash: { present: true } } },
        id: *in-body,
        learn: *event,
      }
    - { match: POST /**/gradio_api/call/*, role: seed, learn: *event }
    - { match: "GET /**/gradio_api/call/*/{id}", role: end, lasts: stream }
    - match:
        [
          POST /**/gradio_api/run/*,
          POST /**/gradio_api/api/*,
          POST /**/gradio_api/cancel,
          POST /**/gradio_api/component_server,
        ]
      id: *in-body
    # Live input goes by its event, and streamed output by its session.
    - { match: "GET|POST /**/gradio_api/stream/{id}/*" }
    # An upload and the stream of its progress must meet, whichever comes first.
    - match: [POST /**/gradio_api/upload, GET /**/gradio_api/upload_progress]
      id: { query: upload_id, first_sight: seed }
      role: end
