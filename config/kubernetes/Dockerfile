# Your app and the gateway in one image. It needs requirements.txt, and the gateway's wheel in wheels/.
FROM python:3.12-slim

# tini is PID 1: it passes SIGTERM to the gateway, and reaps the processes that workers leave behind.
# The user has a name because some libraries look it up.
RUN apt-get update \
 && apt-get install -y --no-install-recommends tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /tmp --no-create-home app

WORKDIR /app
COPY wheels/session_gateway-*.whl wheels/
RUN pip install --no-cache-dir wheels/*.whl
COPY requirements.txt .
RUN pip install --no-cache-dir -r requirements.txt
COPY --chown=10001:10001 . .

USER 10001:10001
CMD ["tini", "--", "session-gateway", "run"]
