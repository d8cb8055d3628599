# What apps with a session cookie of their own have in common.
sessions:
  preset: health.yaml
  opens_on_return: true
  # A browser would go on sending a lost session's cookie, and its user would be locked out.
  refusal_cookie: clear
