# docker compose -f config/compose.yaml up --build
name: cortex-supervisor

services:
  cortex:
    build:
      context: ..
      dockerfile: config/Dockerfile
    environment:
      # Other containers call it by its service name, which is then their Host header.
      CORTEX_SUPERVISOR_SUPERVISOR__ALLOWED_HOSTS: '["cortex"]'
    ports:
      # Cortex has no authentication, so publish it on loopback only.
      - 127.0.0.1:19090:19090
    volumes:
      - data:/data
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
    command: ["wget", "-qO-", "http://cortex:19090/api/v1/health"]
    depends_on:
      cortex:
        condition: service_healthy

volumes:
  data:
