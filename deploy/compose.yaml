# A head, two CPU workers and MinIO on one host. It refuses to start without secrets, and publishes on loopback only.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) AWS_ACCESS_KEY_ID=tunefleet AWS_SECRET_ACCESS_KEY=$(openssl rand -hex 20)
#   docker compose -f deploy/compose.yaml up --build --detach     # --profile gpu adds an NVIDIA worker
#   AWS_ENDPOINT_URL=http://127.0.0.1:9000 tune submit gemm --address http://127.0.0.1:8265 --store s3://tunefleet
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
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: &user ${AWS_ACCESS_KEY_ID:?set a user name for MinIO}
      AWS_SECRET_ACCESS_KEY: &password ${AWS_SECRET_ACCESS_KEY:?set a password for MinIO}
    depends_on: [minio]

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CORES:-1}
    deploy: { replicas: 2 }
    restart: on-failure
    depends_on: [head]

  gpu-worker:
    <<: *node
    build: { context: .., dockerfile: deploy/Dockerfile, target: nvidia }
    command: ray start --block --address=head:6379
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu, compute, utility] }]
    restart: on-failure
    depends_on: [head]

  minio:
    image: ${MINIO_IMAGE:-minio/minio}
    # A folder under the data folder is a bucket.
    entrypoint: ["sh", "-c", "mkdir -p /data/tunefleet && exec minio server /data"]
    ports: ["127.0.0.1:9000:9000"]
    environment: { MINIO_ROOT_USER: *user, MINIO_ROOT_PASSWORD: *password, MINIO_BROWSER: "off", MINIO_UPDATE: "off" }
    volumes: ["results:/data"]

volumes:
  locks:
  results:
