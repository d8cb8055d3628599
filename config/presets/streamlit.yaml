# Streamlit. One browser is one session, and a tab whose worker has died reconnects by itself.
sessions:
  preset: browser
  routes:
    # A tab polls these until it can reconnect.
    - { match: [/**/_stcore/health, /**/_stcore/host-config], role: stateless }
    - { match: GET /**/_stcore/stream, starts_anew: true }
workers:
  health_path: /_stcore/health
recognize: /**/_stcore/*
example_command: streamlit run app.py --server.address 127.0.0.1 --server.port {port} --server.headless true
