# A tunefleet node. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile --target cpu -t tunefleet:cpu .
#   docker build -f deploy/Dockerfile --target nvidia -t tunefleet:nvidia .
#
# Both have the same Python and Ray, as the nodes of one cluster must. `nvidia` runs CUDA and OpenCL kernels on a driver
# for CUDA 13; for CUDA 12, add `--build-arg CUDA=cuda12`. The target `s3` is the S3 server of compose.yaml.
#
# What has been run: the install steps of `cpu`, directly on Debian 12. No image has been built.
FROM debian:12-slim AS s3
COPY --from=dxflrs/garage:v2.2.0 /garage /usr/local/bin/garage
COPY deploy/s3-server.sh /usr/local/bin/
ENTRYPOINT ["s3-server.sh", "/data", "0.0.0.0:9000"]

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
    && install -d -m 1777 /var/lock/tunefleet && install -d -m 700 -o tune /var/lib/tunefleet
# Ray would start its workers at nice 15, where any other process outweighs a kernel that is being timed.
ENV PATH=/opt/tunefleet/venv/bin:$PATH \
    RAY_AUTH_MODE=token \
    RAY_worker_niceness=0 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    TUNE_LOCK_DIR=/var/lock/tunefleet
WORKDIR /home/tune

FROM base AS nvidia
ARG CUDA=cuda
RUN if [ "$CUDA" = cuda ]; then cp /opt/tunefleet/source/constraints.txt /tmp/pins; \
    else grep -vE '^(cuda|nvidia)-' /opt/tunefleet/source/constraints.txt >/tmp/pins; fi \
    && pip install --no-cache-dir --constraint /tmp/pins "/opt/tunefleet/source[$CUDA]" \
    && tunefleet check gemm-cuda --target sm_80 \
    && rm -rf /tmp/pins /tmp/tunefleet-*
# The container toolkit brings the host's driver. Older ones do not bring the file that names it.
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
USER 1000
