# The gateway answers these itself, so that a health check starts no session.
sessions:
  routes:
    - { match: GET|HEAD /livez, role: live }
    - { match: [GET|HEAD /readyz, GET|HEAD /healthz, GET|HEAD /health], role: health }
