# Starlette's and FastAPI's SessionMiddleware. A cookie without the field names no session.
# For another field, set sessions.id to { signed_cookie: YOUR_FIELD }.
sessions:
  preset: parts/health.yaml
  id:
    - signed_cookie: session_id
  # A browser would go on sending a lost session's cookie, and its user would be locked out.
  refusal_cookie: clear
