# Redis, the dashboard and one worker. docs/deploy.md has the steps, and what a worker in a container cannot do.
# Secrets come from .env and travel in the environment, never in a command line.
name: gpuqueue

x-url: &url
  GPUQUEUE_URL: redis://:${GPUQUEUE_REDIS_PASSWORD:?set it in .env, see docs/deploy.md}@${GPUQUEUE_REDIS_HOST:-redis}:6379/0

services:
  redis:
    image: redis:7.2-alpine
    user: redis
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${GPUQUEUE_REDIS_PASSWORD:?set it in .env, see docs/deploy.md}
    command:
      - sh
      - -c
      - |
        case $$REDISCLI_AUTH in "" | *[!A-Za-z0-9_-]*)
          echo "GPUQUEUE_REDIS_PASSWORD goes into a URL. Use only letters, digits, - and _." >&2
          exit 2
        esac
        umask 077
        exec redis-server - <<EOF
        bind 0.0.0.0
        port 6379
        requirepass $$REDISCLI_AUTH
        appendonly yes
        appendfsync always
        save ""
        maxmemory-policy noeviction
        EOF
    ports:
      - ${GPUQUEUE_REDIS_BIND:-127.0.0.1}:6379:6379
    volumes:
      - redis:/data
    stop_grace_period: 2m
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      start_period: 2m

  dashboard:
    build: .
    restart: unless-stopped
    hostname: localhost # for the link that it prints
    command: [dashboard, --bind, 0.0.0.0, --port, "8750"]
    environment:
      <<: *url
      GPUQUEUE_DASHBOARD_TOKEN: ${GPUQUEUE_DASHBOARD_TOKEN:-} # if empty, `docker compose logs dashboard` has the link
    ports:
      - ${GPUQUEUE_DASHBOARD_BIND:-127.0.0.1}:8750:8750
    depends_on:
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8750/healthz')"]
      interval: 30s

  worker:
    build: .
    user: root # to become each job's submitter; no job runs as root
    restart: unless-stopped
    command: [worker, --multi-user]
    environment:
      <<: *url
      GPUQUEUE_STATE_DIR: /var/lib/gpuqueue
    pid: host # the driver names processes by the host's ids
    uts: host # the node takes the host's name
    ipc: host # data loaders need more shared memory than a container has
    cap_add: [SYS_PTRACE] # to read which job another user's process belongs to
    volumes:
      - worker:/var/lib/gpuqueue
      - /etc/passwd:/etc/passwd:ro
      - /etc/group:/etc/group:ro
      - /home:/home # add every other folder that jobs use, under the path that it has on the host
      # The whole machine shares the ledger. If Docker made the folder, only root could write to it.
      - type: bind
        source: /var/tmp/gpuqueue-ledger
        target: /var/tmp/gpuqueue-ledger
        bind: { create_host_path: false }
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    depends_on:
      redis: { condition: service_healthy }

volumes:
  redis:
  worker:
