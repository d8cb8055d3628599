# What all of NeMo Gym's servers have in common.
sessions:
  # Gym's client resends a POST whose connection broke, which would apply it twice.
  interrupted: lose
  # It keeps only the last reply's cookies, and would start an empty session after a refusal without one.
  refusal_cookie: repeat
  prefixes:
    - /ng-rollout/{rollout}
    - /ng-agent-instance/*
    - /training-token-capture
    - /ng-trace/*
  spellings:
    # A rollout that must not be scored. An error status would abort the whole collection.
    masked:
      status: 200
      echo: true
      json:
        reward: 0.0
        # Newer Gym reads the first of these, August's Gym the second, and NeMo RL the third.
        mask_sample: true
        _ng_failure_class: "{kind}"
        instance_config: { mask_sample: true }
        failure_kind: "{kind}"
        failure_reason: "{message}"
        failure_worker: "{worker}"
        failure_worker_id: "{worker_id}"
        failure_session: "{session}"
  routes:
    # The gateway answers these itself, since Gym's servers give every request a session.
    - { match: GET|HEAD /livez, role: live }
    - { match: [GET|HEAD /readyz, GET|HEAD /healthz, GET|HEAD /health], role: health }
    - { match: GET|HEAD /, role: health }
    - { match: POST /aggregate_metrics, role: stateless, rerun: { limit: 2 } }
    - { match: /ng-control/v1/checkpoint/*, role: coordinated }
