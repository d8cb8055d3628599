# A health check starts no session. It gets the app's answer if the app has that route, and otherwise the gateway's.
sessions:
  routes:
    - { match: GET|HEAD /livez, role: live, app_first: true }
    - { match: [GET|HEAD /readyz, GET|HEAD /healthz, GET|HEAD /health], role: health, app_first: true }
