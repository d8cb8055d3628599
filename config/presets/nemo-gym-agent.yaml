# NeMo Gym's agent servers: agent sessions, whole rollouts in one call, and stops that find either.
sessions:
  preset: parts/nemo-gym.yaml
  id:
    - &cookie { signed_cookie: agent_session_id }
  routes:
    - match: POST /v1/agent_sessions
      role: seed
      rerun: { limit: 2 }
      id: &named [{ json: agent_session_id }, *cookie]
      owns:
        - &attempt
          key: /rollouts/{json.episode_id.rollout_id}-a{json.episode_id.attempt}
          when: { json: { episode_id.attempt: { not: 0 } } }
        - &episode /rollouts/{json.episode_id.rollout_id}
    - match: POST /v1/agent_sessions/close
      role: close
      id: *named
      # Only the owner has the observations that a close returns, so no success is invented.
      refusals:
        session_expired: { status: 410 }
    - { match: "POST /rollouts/{key}/stop", role: follow, key: "/rollouts/{path.key}" }
    - match: POST /run
      # Each run seeds sessions of its own, so a second one starts clean.
      rerun:
        limit: 2
        on_reply:
          # An agent answers 500 when a call of its own fails. This finds a gateway's refusal in it, or a reply cut short.
          - status: 500
            text: &refused 'failure_kind\W+(session_lost|session_expired|owner_gone|worker_failed|unavailable|no_capacity)|ClientPayloadError'
          # With skip_verification, no verify masks a rollout whose tool calls were refused.
          - { status: 200, json: { verification_skipped: true }, text: *refused }
          # finance_agent turns any failed call into a reward of 0 with this stand-in for a response.
          - { status: 200, json: { response.id: error, response.model: error } }
      refusals:
        session_lost: masked
        worker_failed: masked
        unavailable: masked
        request_timeout: masked
        no_capacity: masked
      owns:
        - /rollouts/{path.rollout}
        - *attempt
        - *episode
        - key: /rollouts/{json._ng_rollout_id}-a{json._ng_attempt_index}
          when: &retried { json: { _ng_attempt_index: { not: 0 } } }
        - /rollouts/{json._ng_rollout_id}
        - key: /rollouts/{json._ng_task_index}-{json._ng_rollout_index}-a{json._ng_attempt_index}
          when: *retried
        - /rollouts/{json._ng_task_index}-{json._ng_rollout_index}
  close:
    request: POST /v1/agent_sessions/close
    headers: { cookie: "{cookie}" }
    json: { agent_session_id: "{id}", episode_id: "{json.episode_id}" }
