# Flask's session cookie, for an app that keeps state in memory under a key in the session.
sessions:
  preset: parts/cookie.yaml
  # Flask compresses a long cookie, so the whole value is the ID.
  id: { cookie: session }
