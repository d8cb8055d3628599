# NeMo Gym's resources servers that compare all the verifies of one prompt, such as genrm_compare.
sessions:
  preset: parts/nemo-gym.yaml
  # The slower rollouts of a lost group must still be told, or they would wait for ever for the others.
  close_retry_window: 30m
  routes:
    - { match: POST /seed_session, role: stateless, rerun: { limit: 2 } }
    - match: POST /verify
      role: group
      # The attempt makes a group that is resumed after a loss a new one.
      key: "{json._ng_task_index?} {json._ng_attempt_index?} {json.responses_create_params.input?}"
      member: "{json._ng_task_index} {json._ng_rollout_index}"
      refusals:
        session_lost: masked
        worker_failed: masked
        unavailable: masked
        request_timeout: masked
        no_capacity: masked
