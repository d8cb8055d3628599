# NeMo Gym's resources servers whose seed returns an env_id, such as toolsandbox and aviary.
sessions:
  preset: parts/nemo-gym.yaml
  id: { json: env_id }
  routes:
    - { match: POST /seed_session, role: seed, id: [], learn: { json: env_id }, rerun: { limit: 2 } }
    - match: POST /step
      refusals:
        # The agent fails on an error status. A last step leads it on to the verify, which is masked.
        session_lost: &over
          status: 200
          json: { obs: [], reward: 0.0, done: true, failure_kind: "{kind}", failure_reason: "{message}" }
        worker_failed: *over
    # The close works out the reward, and the verify comes after it to fetch that.
    - { match: POST /close, role: end }
    - match: POST /verify
      role: end
      id: { json: response.env_id }
      refusals:
        session_lost: masked
        worker_failed: masked
        unavailable: masked
        request_timeout: masked
  close:
    request: POST /close
    json: { env_id: "{id}" }
