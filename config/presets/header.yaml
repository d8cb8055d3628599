# The client names its session in x-session-id, and the first request with an ID starts it.
sessions:
  preset: parts/health.yaml
  id:
    - { header: x-session-id, first_sight: seed }
