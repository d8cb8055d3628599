# yaml-language-server: $schema=../gateway.schema.json
# A FastAPI or Starlette app that keeps state in memory under an ID in its session cookie.
listen: 127.0.0.1:8000
workers:
  command: uvicorn app:app --uds {socket} # run in this file's directory, with no shell
  count: 4
sessions:
  preset: starlette
  id: { signed_cookie: session_id } # the key in request.session that names the state
  # secret: ${COOKIE_SECRET}        # the middleware's secret_key: then signatures are checked
