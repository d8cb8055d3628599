# NiceGUI. One browser is one session, and a tab whose worker has died reloads by itself.
sessions:
  preset: browser
  routes:
    # A worker that does not know the page tells it to reload.
    - { match: /**/_nicegui_ws/*, starts_anew: true }
workers:
  # A probe of / would build a page each time.
  health_path: /favicon.ico
recognize: [/**/_nicegui/*, /**/_nicegui_ws/*]
