# Its variables come from deploy/.env. See docs/guides/deployment.md.
name: loopwarden

x-loopwarden: &loopwarden
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  restart: unless-stopped
  environment:
    DATABASE_URL: postgresql://loopwarden:${POSTGRES_PASSWORD:?}@postgres/loopwarden
    CELERY_BROKER_URL: redis://redis
    LOOPWARDEN_SECRET_KEY: ${LOOPWARDEN_SECRET_KEY:?}
    LOOPWARDEN_URL: ${LOOPWARDEN_URL:-http://localhost:8000}
    ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
    OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  web:
    <<: *loopwarden
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 30s

  worker:
    <<: *loopwarden
    command: [worker]
    # Longer than the longest `timeout_seconds` of any tool.
    stop_grace_period: 5m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: loopwarden
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # By TCP, because the server that sets up a new volume listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, loopwarden]
      interval: 2s
      retries: 60

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only wake-ups.
    command: [redis-server, --save, ""]

volumes:
  postgres:
