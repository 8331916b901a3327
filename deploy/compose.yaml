# NEARKIT_API_KEY=... docker compose -f deploy/compose.yaml up -d
name: nearkit

services:
  nearkit:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      NEARKIT_API_KEY: ${NEARKIT_API_KEY:?set it to a long random key, such as that of openssl rand -hex 32}
      NEARKIT_READ_ONLY_API_KEY: ${NEARKIT_READ_ONLY_API_KEY:-}
    ports:
      # Docker's published ports bypass the host's firewall, so only this machine gets this one.
      - 127.0.0.1:${NEARKIT_PORT:-7878}:7878
    volumes:
      - data:/data
    restart: unless-stopped
    # Long enough for the slowest search in flight, and then the snapshots.
    stop_grace_period: 2m
    init: true
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  data:
