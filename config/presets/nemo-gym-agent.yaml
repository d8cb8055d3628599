# NeMo Gym's agent servers: agent sessions, whole rollouts in one call, and stops that find either.
sessions:
  preset: parts/nemo-gym.yaml
  id:
    - &cookie { signed_cookie: agent_session_id }
  routes:
    - match: POST /v1/agent_sessions
      role: seed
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
