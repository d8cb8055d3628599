# One host of a fleet. Every host can use this same file. See docs/fleet.md.
listen: 0.0.0.0:8000
workers:
  command: uvicorn app:app --uds {socket}
  count: 8
  max_sessions: 64
sessions:
  preset: nemo-gym-resources
fleet:
  store: ${FLEET_STORE:-redis://127.0.0.1:6379}
  # This host's own address, on a network that the other hosts share.
  listen: ${HOST_ADDRESS:-127.0.0.1}:8001
  secret: ${FLEET_SECRET}
