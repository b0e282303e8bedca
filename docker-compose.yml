name: lowtide

x-lowtide: &lowtide
  build: .
  # Collects the processes that a killed job leaves behind.
  init: true
  restart: unless-stopped
  # Longer than LOWTIDE_DRAIN_SECONDS, which is 25 by default.
  stop_grace_period: 40s
  networks: [backend]
  volumes: ["blobs:/var/lib/lowtide"]
  environment:
    LOWTIDE_DATABASE_URL: postgresql://lowtide@postgres:5432/lowtide
    LOWTIDE_REDIS_URL: redis://redis:6379/0
    LOWTIDE_BLOB_URL: file:///var/lib/lowtide/blobs
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-often: &often
  interval: 5s
  timeout: 5s
  retries: 12

services:
  api:
    <<: *lowtide
    # No key is made here, since all that a container prints is logged. Make the first one with
    # `docker compose exec api lowtide keys create default --operator`.
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "0", --require-keys]
    networks: [backend, edge]
    ports: ["127.0.0.1:${LOWTIDE_PORT:-8000}:8000"]
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/health/ready", timeout=4)

  worker:
    <<: *lowtide
    command: [worker]

  migrate:
    <<: *lowtide
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    networks: [backend]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: lowtide
      # No password to ship or to leak: the port is not published, and the network is internal.
      POSTGRES_HOST_AUTH_METHOD: trust
    healthcheck:
      <<: *often
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, lowtide]

  redis:
    image: redis:7
    restart: unless-stopped
    networks: [backend]
    # It holds only wake-ups and copies of results, so it keeps nothing on disk.
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, ping]

networks:
  backend: {internal: true}
  edge: {}

volumes:
  blobs: {}
  postgres: {}
