# A head, two CPU workers and an S3 server on one host. It refuses to start without secrets, and publishes on loopback.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   export AWS_ACCESS_KEY_ID=GK$(openssl rand -hex 12) AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml --profile gpu up --build --detach     # the profile adds an NVIDIA worker
#   tune submit gemm-cuda --address http://127.0.0.1:8265 --detach
#   AWS_ENDPOINT_URL=http://127.0.0.1:9000 tune submit gemm --address http://127.0.0.1:8265 --store s3://tunefleet
#
# What has been run: s3-server.sh, outside a container. This file has not been started.
name: tunefleet

x-token: &token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set a token for the cluster}

x-node: &node
  build: { context: .., dockerfile: deploy/Dockerfile, target: cpu }
  init: true
  shm_size: 2gb
  environment: *token
  # The containers share the host's cores, so they must share the locks on them.
  volumes: ["locks:/var/lock/tunefleet"]

services:
  head:
    <<: *node
    command: ray start --block --head --num-cpus=0 --port=6379 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    environment:
      <<: *token
      TUNE_HEAD_STORE: /var/lib/tunefleet
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_ACCESS_KEY_ID: &key ${AWS_ACCESS_KEY_ID:?set a key for the S3 server, GK and 24 hex digits}
      AWS_SECRET_ACCESS_KEY: &secret ${AWS_SECRET_ACCESS_KEY:?set a secret for the S3 server, 64 hex digits}
    volumes: ["locks:/var/lock/tunefleet", "head-store:/var/lib/tunefleet"]
    depends_on: [s3]

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CORES:-1}
    deploy: { replicas: 2 }
    restart: on-failure
    depends_on: [head]

  gpu-worker:
    <<: *node
    build: { context: .., dockerfile: deploy/Dockerfile, target: nvidia, args: { CUDA: "${CUDA_EXTRA:-cuda}" } }
    command: ray start --block --address=head:6379
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, compute, utility] }]
    restart: on-failure
    depends_on: [head]

  s3:
    build: { context: .., dockerfile: deploy/Dockerfile, target: s3 }
    ports: ["127.0.0.1:9000:9000"]
    environment: { AWS_ACCESS_KEY_ID: *key, AWS_SECRET_ACCESS_KEY: *secret }
    volumes: ["results:/data"]

volumes:
  head-store:
  locks:
  results:
