# Any web app. The gateway sets a cookie of its own, and one browser is one session.
sessions:
  preset: parts/health.yaml
  id: { gateway_cookie: true }
