# NeMo Gym's resources servers that keep sessions by cookie or keep none, whether the caller or the worker chooses the session's ID.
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
      # A seed whose worker died has left nothing behind, and an error would fail the agent's whole run.
      rerun: &again { limit: 2 }
    # Gymnasium servers have no verify. A tool that happens to be called close only frees its session's seat.
    - { match: POST /reset, role: seed, rerun: *again }
    - match: POST /step
      role: end
      success: { any: [{ json: { terminated: true } }, { json: { truncated: true } }] }
    - { match: POST /close, role: end }
    # MCP clients pick up an unrelated cookie when they initialize.
    - { match: /mcp, id: [*token, *cookie] }
    - match: POST /verify
      when: { header: { x-ng-checkpoint-close-follows: 1 } }
      refusals: &masked
        session_lost: masked
        worker_failed: masked
        unavailable: masked
        request_timeout: masked
    - { match: POST /verify, role: end, refusals: *masked }
    - match: POST /close_session
      role: close
      id: [{ json: resources_session_id }, *cookie, *token]
      # State that is gone needs no closing.
      refusals:
        owner_gone: &closed { status: 200, json: { resources_session_id: "{id}" } }
        session_expired: *closed
  replay:
    # Some Gymnasium servers make one up at each reset, and repeat it in every step.
    ignore: [info.episode_id]
  close:
    request: POST /close_session
    headers: { cookie: "{cookie}" }
    json: { resources_session_id: "{id}", episode_id: "{json.episode_id}" }
recognize: POST /seed_session
