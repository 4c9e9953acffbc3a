# export AGENT_TOKEN=$(openssl rand -hex 32)
# docker compose -f config/compose.yaml up --build
name: cortex-supervisor

services:
  cortex:
    build:
      context: ..
      dockerfile: config/Dockerfile
    environment:
      CORTEX_SUPERVISOR_SUPERVISOR__REMOTE__CLIENTS: '[{ name: "agent", tokenFile: "/run/secrets/agent_token" }]'
    secrets:
      - agent_token
    ports:
      # Set up TLS before you publish it beyond loopback: see docs/remote.md.
      - 127.0.0.1:19094:19094
    volumes:
      - data:/data
      - state:/state
    init: true
    restart: unless-stopped
    # Longer than stop.drainMs, two flushes and stop.killMs together. Docker's default of 10 s is not.
    stop_grace_period: 45s
    healthcheck:
      # `degraded` must pass, or a fault in one dependency keeps every dependant from starting.
      test: ["CMD", "cortex-supervisor", "healthcheck", "--expected-status", "healthy,degraded"]
      interval: 10s
      timeout: 10s
      start_period: 30s
      retries: 3

  # Stands for your agent or ingress.
  agent:
    image: busybox:1.37
    command:
      - sh
      - -c
      - 'wget -qO- --header "Authorization: Bearer $$(cat /run/secrets/agent_token)" http://cortex:19094/api/v1/triples'
    secrets:
      - agent_token
    depends_on:
      cortex:
        condition: service_healthy

secrets:
  agent_token:
    environment: AGENT_TOKEN

volumes:
  data:
  state:
