# What NeMo Gym's resources servers and agents have in common.
sessions:
  preset: health.yaml
  # Gym's client resends a POST whose connection broke, which would apply it twice.
  interrupted: lose
  # It keeps only the last reply's cookies, and would start an empty session after a refusal without one.
  refusal_cookie: repeat
  prefixes:
    - /ng-rollout/{rollout}
    - /ng-agent-instance/*
    - /training-token-capture
    - /ng-trace/*
  routes:
    - { match: GET|HEAD /, role: health }
    - { match: POST /aggregate_metrics, role: stateless }
    - { match: /ng-control/v1/checkpoint/*, role: coordinated }
