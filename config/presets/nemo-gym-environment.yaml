# Newer NeMo Gym's environment servers: a run holds its episode, and tool calls name that episode in a token.
sessions:
  preset: parts/nemo-gym.yaml
  routes:
    - match: /**
      when: { header: { x-nemo-gym-episode-token: { present: true } } }
      role: follow
      key: "{token.x-nemo-gym-episode-token.episode}"
    - { match: "POST /rollouts/{key}/stop", role: follow, key: "{path.key}" }
    # After the last rerun the caller gets a 502, which it counts as a failure that it may retry.
    - match: POST /run
      role: stateless
      rerun: { limit: 2 }
      owns:
        - key: "{json.episode_id.rollout_id}-a{json.episode_id.attempt}"
          when: { json: { episode_id.attempt: { not: 0 } } }
        - "{json.episode_id.rollout_id}"
