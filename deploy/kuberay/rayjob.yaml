# One job on a cluster of its own, which ends with it. So its results must go to S3.
# Name your own images and bucket first, then:
#
#   kubectl create secret generic tunefleet-store --from-literal=AWS_ACCESS_KEY_ID=... \
#       --from-literal=AWS_SECRET_ACCESS_KEY=... --from-literal=AWS_REGION=...
#   kubectl apply -f deploy/kuberay/rayjob.yaml
#
# Pod Security's baseline level forbids `hostPath`. There, drop the volume `locks` with all that names it, and give
# each worker's pod cores of its own through the kubelet's static CPU manager.
#
# What has been run: this file meets KubeRay's schema. It has not been applied.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tunefleet-gemm-cuda
spec:
  entrypoint: tunefleet submit gemm-cuda --address auto --store s3://my-bucket/tune-results
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "30"
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          containers:
            - name: head
              image: tunefleet:cpu
              envFrom: [{ secretRef: { name: tunefleet-store } }]
              resources:
                limits: { cpu: "2", memory: 8Gi }
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        labels: { pool: cpu }
        rayStartParams: {}
        template:
          spec:
            # Pods on one host share its cores, so they must share the locks on them.
            volumes: [{ name: locks, hostPath: { path: /run/lock, type: Directory } }]
            initContainers:
              - name: make-locks  # On most hosts only root may write /run/lock.
                image: tunefleet:cpu
                command: [install, -d, -m, "1777", /host-locks/tunefleet]
                securityContext: { runAsUser: 0 }
                volumeMounts: [{ name: locks, mountPath: /host-locks }]
            containers:
              - name: worker
                image: tunefleet:cpu
                volumeMounts: [{ name: locks, mountPath: /host-locks }]
                env: [{ name: TUNE_LOCK_DIR, value: /host-locks/tunefleet }]
                resources:
                  limits: { cpu: "4", memory: 8Gi }
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        labels: { pool: gpu }
        rayStartParams: {}
        template:
          spec:
            # Pods on one host share its cores, so they must share the locks on them.
            volumes: [{ name: locks, hostPath: { path: /run/lock, type: Directory } }]
            initContainers:
              - name: make-locks  # On most hosts only root may write /run/lock.
                image: tunefleet:nvidia
                command: [install, -d, -m, "1777", /host-locks/tunefleet]
                securityContext: { runAsUser: 0 }
                volumeMounts: [{ name: locks, mountPath: /host-locks }]
            containers:
              - name: worker
                image: tunefleet:nvidia
                volumeMounts: [{ name: locks, mountPath: /host-locks }]
                env: [{ name: TUNE_LOCK_DIR, value: /host-locks/tunefleet }]
                resources:
                  limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: "1" }
