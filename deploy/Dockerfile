# A tunefleet node. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile --target cpu -t tunefleet:cpu .
#   docker build -f deploy/Dockerfile --target nvidia -t tunefleet:nvidia .
#
# Both have the same Python and Ray, as the nodes of one cluster must.
FROM debian:12-slim AS base
# KubeRay's health probes use wget.
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates gcc libc6-dev pocl-opencl-icd python3 python3-venv wget \
    && rm -rf /var/lib/apt/lists/*
COPY . /opt/tunefleet/source
RUN python3 -m venv /opt/tunefleet/venv \
    && /opt/tunefleet/venv/bin/pip install --no-cache-dir --constraint /opt/tunefleet/source/constraints.txt /opt/tunefleet/source \
    && /opt/tunefleet/venv/bin/tunefleet doctor --fix --no-ray
# KubeRay starts Ray in a login shell, which sets PATH anew.
RUN echo 'PATH=/opt/tunefleet/venv/bin:$PATH' > /etc/profile.d/tunefleet.sh
# With this file, Ray does not ask the cloud metadata addresses where it is running.
RUN useradd --create-home --uid 1000 tune && echo '{}' > /home/tune/ray_bootstrap_config.yaml \
    && install -d -m 1777 /var/lock/tunefleet
ENV PATH=/opt/tunefleet/venv/bin:$PATH \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    TUNE_LOCK_DIR=/var/lock/tunefleet
WORKDIR /home/tune

FROM base AS nvidia
# The container toolkit brings the host's driver. Older ones do not bring the file that names it.
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
USER 1000
