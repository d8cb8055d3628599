# yaml-language-server: $schema=../gateway.schema.json
# A NeMo Gym resources server, unchanged. Put this file beside the server's app.py.
listen: 127.0.0.1:8000
workers:
  command: python app.py
  count: 4
  env:
    # The name must be the same on all workers: the cookie's name and secret are made from it.
    NEMO_GYM_CONFIG_PATH: counter
    NEMO_GYM_CONFIG_DICT: |
      dry_run: false
      head_server: { host: 127.0.0.1, port: 11000 }
      counter:
        resources_servers:
          counter:
            entrypoint: app.py
            domain: agent
            host: 127.0.0.1
            port: {port}
sessions:
  preset: nemo-gym-resources
