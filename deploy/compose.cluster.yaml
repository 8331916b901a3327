# PostgreSQL, NATS, and 2 shards of 2 replicas on ports 7878 to 7881. See docs/cluster.md.
# docker compose -f deploy/compose.cluster.yaml up -d --build
name: nearkit-cluster

x-environment: &environment
  NEARKIT_API_KEY: ${NEARKIT_API_KEY:?set it to a long random key, such as that of openssl rand -hex 32}
  NEARKIT_READ_ONLY_API_KEY: ${NEARKIT_READ_ONLY_API_KEY:-}
  NEARKIT_DATABASE: postgresql://nearkit@postgres/nearkit
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 32}
  NEARKIT_NATS: nats://nearkit:${NATS_PASSWORD:?set it to the output of openssl rand -hex 32}@nats:4222
  NEARKIT_SHARDS: "2"

x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
  depends_on:
    postgres: { condition: service_healthy }
    nats: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 2m
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:17
    # A node opens up to 16 connections; this leaves room for a second set of nodes.
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: nearkit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 32}
    volumes: ["record:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nearkit]
      interval: 2s
      retries: 60
    restart: unless-stopped

  nats:
    image: nats:2.10-alpine
    command: [--config, /etc/nats/nats.conf]
    environment:
      QUOTED_PASSWORD: '"${NATS_PASSWORD:?set it to the output of openssl rand -hex 32}"'
    volumes: ["./kubernetes/backing/nats.conf:/etc/nats/nats.conf:ro"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 60
    restart: unless-stopped

  shard-0-a:
    <<: *node
    hostname: shard-0-a
    environment: { <<: *environment, NEARKIT_SHARD: "0" }
    ports: ["127.0.0.1:7878:7878"]
    volumes: ["shard-0-a:/data"]

  shard-0-b:
    <<: *node
    hostname: shard-0-b
    environment: { <<: *environment, NEARKIT_SHARD: "0" }
    ports: ["127.0.0.1:7879:7878"]
    volumes: ["shard-0-b:/data"]

  shard-1-a:
    <<: *node
    hostname: shard-1-a
    environment: { <<: *environment, NEARKIT_SHARD: "1" }
    ports: ["127.0.0.1:7880:7878"]
    volumes: ["shard-1-a:/data"]

  shard-1-b:
    <<: *node
    hostname: shard-1-b
    environment: { <<: *environment, NEARKIT_SHARD: "1" }
    ports: ["127.0.0.1:7881:7878"]
    volumes: ["shard-1-b:/data"]

volumes:
  record:
  shard-0-a:
  shard-0-b:
  shard-1-a:
  shard-1-b:
