# Needs POSTGRES_PASSWORD, from the environment or from .env. Callers need a token. See docs/deploy.md.
name: podstow

x-podstow: &podstow
  build: .
  init: true
  environment:
    PODSTOW_DATABASE_URL: postgresql://podstow@postgres:5432/podstow
    PODSTOW_REDIS_URL: redis://redis:6379/0
    # Outside the URL, a password may hold any character.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?put a password of your own in .env}

x-migrated: &migrated
  migrate: {condition: service_completed_successfully}
  redis: {condition: service_healthy}

services:
  redis:
    image: redis:7-alpine
    # Messages only wake the workers. What must last is in PostgreSQL.
    command: [redis-server, --save, "", --appendonly, "no"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      retries: 10

  postgres:
    image: postgres:15-alpine
    environment:
      POSTGRES_USER: podstow
      POSTGRES_DB: podstow
      POSTGRES_PASSWORD: *password
    volumes:
      - ledger:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the image's first-run server listens on the socket alone and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, podstow]
      interval: 5s
      retries: 20

  migrate:
    <<: *podstow
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *podstow
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - 127.0.0.1:${PODSTOW_PORT:-8000}:8000
    depends_on: *migrated
    restart: unless-stopped
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/readyz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *podstow
    command: [worker]
    depends_on: *migrated
    restart: unless-stopped
    stop_grace_period: 1m
    healthcheck:
      # The container can reach both of its servers.
      test: [CMD, podstow, ping]
      interval: 30s
      timeout: 20s
      start_period: 30s

volumes:
  ledger:
