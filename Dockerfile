# One image for the server, the dashboard and the worker. NVIDIA's container runtime brings the driver's libraries.
# Debian 13's Redis opens the data of Redis 7.2, which Debian 12's does not.
FROM python:3.11-slim-trixie AS build
COPY . /source
# This image has no C compiler, so pip fetches ziglang to build gpuqueue's library, and then discards it.
RUN python -m venv /opt/gpuqueue && /opt/gpuqueue/bin/pip install --no-cache-dir /source

FROM python:3.11-slim-trixie
# The user has the id of the one in Redis's own image, and so owns a volume that was made with that.
# A new volume takes the owner of the folder that it is first mounted on.
# The compilers are for jobs: Triton and torch.compile build C and C++ as they run.
RUN useradd --system --uid 999 --create-home gpuqueue \
    && install -d -m 700 -o gpuqueue /data /etc/gpuqueue /home/gpuqueue/.config /home/gpuqueue/.config/gpuqueue \
    && apt-get update && apt-get install -y --no-install-recommends redis-server gcc g++ \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/gpuqueue /opt/gpuqueue
ENV PATH=/opt/gpuqueue/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER gpuqueue
ENTRYPOINT ["gpuqueue"]
CMD ["--help"]
