# Socket.IO and Engine.IO at any path: polling, the upgrade, and WebSocket alone.
sessions:
  preset: parts/health.yaml
  # A living client answers a ping every 25 s, and one that only polls sends no close that a proxy can see.
  idle_timeout: 5m
  linger: 5m
  routes:
    - match: GET /**
      when: { websocket: true, query: &named { EIO: { present: true }, sid: { present: true } } }
      id: &sid { query: sid }
      role: end
      lasts: stream
    - { match: /**, when: { query: *named }, id: *sid }
    - { match: GET /**, when: { websocket: true, query: { EIO: { present: true } } }, role: seed, lasts: stream }
    - match: GET /**
      when: { query: { EIO: { present: true }, transport: polling } }
      role: seed
      # JSONP puts a backslash before each quote.
      learn: { text: '"sid\\?":\s*\\?"([^"\\]+)' }
  refusals:
    session_lost: { status: 400, json: { code: 1, message: Session ID unknown, reason: "{message}" } }
recognize: /**/socket.io
