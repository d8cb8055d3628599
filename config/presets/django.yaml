# Django's session cookie, for sessions or other state in the process's memory.
sessions:
  preset: parts/cookie.yaml
  id: { cookie: sessionid }
