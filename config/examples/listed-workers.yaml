# yaml-language-server: $schema=../gateway.schema.json
# Workers that something else starts. Each address must lead to one process.
listen: 8000 # a bare port means loopback
workers:
  addresses: [127.0.0.1:9001, "unix:/run/app/worker-2.sock"]
  health_path: /health
sessions:
  preset: header
