# yaml-language-server: $schema=../config/gateway.schema.json
listen: ${PORT:-8000}
runtime_dir: ${RUNTIME_DIR:-../.session-gateway}
workers:
  command: node worker.js {port}
  count: 4
sessions:
  preset: header
