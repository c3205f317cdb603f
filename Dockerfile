# One image for the dashboard and the worker. NVIDIA's container runtime brings the driver's libraries.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/gpuqueue && /opt/gpuqueue/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/gpuqueue /opt/gpuqueue
RUN useradd --system --create-home gpuqueue
ENV PATH=/opt/gpuqueue/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER gpuqueue
ENTRYPOINT ["gpuqueue"]
CMD ["--help"]
