# The gateway's config. Each pod has it as /app/gateway.yaml, and a change of it replaces the pods.
listen: 0.0.0.0:8000
# The volume itself belongs to root, so this is a directory inside it. Keep it short, since it holds sockets.
runtime_dir: /run/gateway/state
# trusted_proxies: [10.0.0.0/8] # your ingress, so that the app gets its X-Forwarded-* headers

workers:
  # Starts one worker, with no shell. It must listen on {socket} or {port}.
  command: COMMAND
  count: 2 # in each pod
  # max_sessions: 64 # open sessions on each worker. Leave room for those of a pod that leaves
  # health_path: /health # if unset, any reply to a probe means ready

sessions:
  preset: PRESET
  # A session moves to another pod by having its requests sent again there, and SO THEIR SIDE EFFECTS HAPPEN AGAIN.
  # With "off", a pod that leaves waits for its sessions instead, and loses those that outlast drain_on_signal.
  recover: replay
  replay:
    budget: 256MiB # for the journals, which must fit in the volume "state"

admin:
  listen: 0.0.0.0:9090 # the probes need no token; metrics and the status page do
  token: ${ADMIN_TOKEN}

fleet:
  store: redis://session-gateway-store:6379
  store_password: ${STORE_PASSWORD}
  secret: ${FLEET_SECRET}
  listen: 0.0.0.0:8001
  advertise: "[${POD_IP}]:8001" # the brackets suit both IPv4 and IPv6
  lease: 30s # long enough for a container that has crashed to start again
  drain_on_signal: 25s # if you raise it, raise terminationGracePeriodSeconds by as much
