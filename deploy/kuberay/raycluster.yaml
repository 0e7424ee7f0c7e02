# A standing cluster that grows CPU and GPU workers as jobs ask. KubeRay keeps its token in the Secret `tunefleet`.
# Name your own images first. A store on S3 also needs:
#
#   kubectl create secret generic tunefleet-store --from-literal=AWS_ACCESS_KEY_ID=... \
#       --from-literal=AWS_SECRET_ACCESS_KEY=... --from-literal=AWS_REGION=...
#
#   kubectl apply -f deploy/kuberay/head-store.yaml -f deploy/kuberay/raycluster.yaml
#   export RAY_AUTH_TOKEN=$(kubectl get secret tunefleet -o jsonpath='{.data.auth_token}' | base64 -d)
#   kubectl port-forward service/tunefleet-head-svc 8265 &
#   tune submit gemm-cuda --address http://127.0.0.1:8265 --detach
#
# Pod Security's baseline level forbids `hostPath`. There, drop the volume `locks` with all that names it, and give
# each worker's pod cores of its own through the kubelet's static CPU manager.
#
# What has been run: this file meets KubeRay's schema. It has not been applied.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tunefleet
spec:
  rayVersion: "2.61.0"
  authOptions: { mode: token }
  enableInTreeAutoscaling: true
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: { num-cpus: "0" }
    template:
      spec:
        securityContext: { fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
        volumes: [{ name: store, persistentVolumeClaim: { claimName: tunefleet-head-store } }]
        containers:
          - name: head
            image: tunefleet:cpu
            volumeMounts: [{ name: store, mountPath: /var/lib/tunefleet }]
            env: [{ name: TUNE_HEAD_STORE, value: /var/lib/tunefleet }]
            envFrom: [{ secretRef: { name: tunefleet-store, optional: true } }]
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
