# NeMo Gym's resources servers that put the verifies of different prompts into one batch, such as critpt.
sessions:
  preset: parts/nemo-gym.yaml
  # The slower rollouts of a lost batch must still be told, or they would wait for the others in vain.
  close_retry_window: 30m
  routes:
    - { match: POST /seed_session, role: stateless, rerun: { limit: 2 } }
    - match: POST /verify
      role: pinned
      # A verify that leaves or comes twice would shift every later batch, so the rest of that attempt fails with it.
      # critpt's own agent passes on none of these fields. All its verifies are then one group, with no members.
      key: "attempt {json._ng_attempt_index?}"
      member: "{json._ng_task_index} {json._ng_rollout_index}"
      refusals:
        session_lost: masked
        worker_failed: masked
        unavailable: masked
        no_capacity: masked
        request_timeout: masked
    - { match: GET /status, role: pinned }
