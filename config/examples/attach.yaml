# yaml-language-server: $schema=../gateway.schema.json
# Workers that write their own owner files, which the gateway only reads. NeMo Gym picks this directory at random, so
# under its launcher use the entrypoint's attach mode instead.
listen: 8000
workers:
  socket_dir: ${NEMO_GYM_SESSION_SOCKET_DIR:-/run/gym}
sessions:
  preset: nemo-gym-resources
