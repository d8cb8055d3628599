# Flask's session cookie, for an app that keeps state in memory under a key in the session.
sessions:
  preset: parts/cookie.yaml
  id: { cookie: session, format: flask }
example_command: gunicorn app:app --bind unix:{socket} --threads 8 --no-control-socket
