# The server, the dashboard and one worker. docs/deploy.md has the steps, and what a worker in a container cannot do.
name: gpuqueue

x-service: &service
  build: .
  restart: unless-stopped
  network_mode: host # so that each listens where it would without Docker, and the host's firewall applies
  uts: host # the lab's URL and the node take the host's name

services:
  redis:
    <<: *service
    command: [server, --dir, /data, --bind, "${GPUQUEUE_REDIS_BIND:-127.0.0.1}"]
    volumes:
      - redis:/data
      - url:/home/gpuqueue/.config/gpuqueue # it saves the lab's URL there, and the others read it
    stop_grace_period: 2m
    healthcheck:
      test: [CMD-SHELL, gpuqueue invite >/dev/null]
      interval: 30s
      start_period: 2m

  dashboard:
    <<: *service
    command: [dashboard, --bind, "${GPUQUEUE_DASHBOARD_BIND:-127.0.0.1}"]
    environment:
      GPUQUEUE_DASHBOARD_TOKEN: ${GPUQUEUE_DASHBOARD_TOKEN:-} # if empty, `docker compose logs dashboard` has the link
      GPUQUEUE_STATE_DIR: /data
    volumes:
      - dashboard:/data # its certificate
      - url:/etc/gpuqueue:ro
    depends_on:
      redis: { condition: service_healthy }

  worker:
    <<: *service
    user: root # to become each job's submitter; no job runs as root
    command: [worker, --multi-user]
    environment:
      GPUQUEUE_URL: ${GPUQUEUE_LAB_URL:-} # for a worker on another machine than the server
      GPUQUEUE_STATE_DIR: /var/lib/gpuqueue
    pid: host # the driver names processes by the host's ids
    ipc: host # data loaders need more shared memory than a container has
    ulimits: # as in deploy/system/gpuqueue-worker.service
      memlock: -1 # NCCL pins memory to send it over InfiniBand
      nofile: { soft: 65536, hard: 524288 }
    cap_add: [SYS_PTRACE] # to read which job another user's process belongs to
    volumes:
      - worker:/var/lib/gpuqueue
      - url:/etc/gpuqueue:ro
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
  dashboard:
  redis:
  url:
  worker:
