# NeMo Gym's resources servers that put the verifies of different prompts into one batch, such as critpt.
sessions:
  preset: parts/nemo-gym.yaml
  routes:
    - { match: POST /seed_session, role: stateless, rerun: &again { limit: 2 } }
    - match: POST /verify
      role: pinned
      # The batch died with its worker, and would otherwise never fill up again.
      rerun: *again
      refusals:
        worker_failed: masked
        unavailable: masked
        no_capacity: masked
        request_timeout: masked
    - { match: GET /status, role: pinned }
