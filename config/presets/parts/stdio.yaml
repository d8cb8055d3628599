# What workers.stdio lays over the mcp preset. Only initialize starts a session, so no other request costs a process.
sessions:
  idle_timeout: 10m
  routes:
    - { match: GET|HEAD /livez, role: live }
    - { match: [GET|HEAD /readyz, GET|HEAD /healthz, GET|HEAD /health], role: health }
    - match: [POST /mcp, POST /mcp/]
      when: { header: &unnamed { mcp-session-id: { present: false } }, json: { method: initialize } }
      role: seed
    - { match: /**, when: { header: *unnamed }, role: stateless }
