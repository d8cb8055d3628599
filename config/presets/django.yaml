# Django's session cookie, for sessions or other state in the process's memory.
sessions:
  preset: parts/cookie.yaml
  id: { cookie: sessionid }
example_command: gunicorn mysite.wsgi --bind unix:{socket} --threads 8 --no-control-socket
