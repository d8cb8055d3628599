# yaml-language-server: $schema=../gateway.schema.json
# NeMo Gym workers that write their own owner files. The gateway only reads them.
listen: 8000
workers:
  socket_dir: ${NEMO_GYM_SESSION_SOCKET_DIR:-/run/gym}
sessions:
  preset: nemo-gym-resources
