# NeMo Gym's resources servers, whether the caller or the worker chooses the session's ID.
sessions:
  preset: parts/nemo-gym.yaml
  id:
    - &cookie { signed_cookie: session_id }
    - &token
      token: { header: x-nemo-gym-session-token, field: sid, salt: nemo-gym-mcp-session-token }
  routes:
    - match: POST /seed_session
      role: seed
      id: [{ json: resources_session_id }, *cookie]
    - { match: POST /reset, role: seed }
    # MCP clients pick up an unrelated cookie when they initialize.
    - { match: /mcp, id: [*token, *cookie] }
    - match: POST /verify
      when: { header: { x-ng-checkpoint-close-follows: 1 } }
      refusals: &masked
        session_lost:
          status: 200
          echo: true
          json: { reward: 0.0, mask_sample: true, failure_kind: "{kind}", failure_reason: "{message}" }
    - { match: POST /verify, role: end, refusals: *masked }
    - match: POST /close_session
      role: close
      id: [{ json: resources_session_id }, *cookie, *token]
      # State that is gone needs no closing.
      refusals:
        owner_gone: &closed { status: 200, json: { resources_session_id: "{id}" } }
        session_expired: *closed
  close:
    request: POST /close_session
    headers: { cookie: "{cookie}" }
    json: { resources_session_id: "{id}", episode_id: "{json.episode_id}" }
