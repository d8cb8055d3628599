# Starlette's and FastAPI's SessionMiddleware. A cookie without the field names no session.
# For another field, set sessions.id to { signed_cookie: YOUR_FIELD }.
sessions:
  preset: parts/cookie.yaml
  id:
    - signed_cookie: session_id
