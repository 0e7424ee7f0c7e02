# A standing cluster with CPU and GPU workers. KubeRay makes its token and keeps it in the Secret `tunefleet`.
# Name your own images first. A store on S3 also needs:
#
#   kubectl create secret generic tunefleet-store --from-literal=AWS_ACCESS_KEY_ID=... \
#       --from-literal=AWS_SECRET_ACCESS_KEY=... --from-literal=AWS_REGION=...
#
#   kubectl apply -f deploy/kuberay/raycluster.yaml
#   export RAY_AUTH_TOKEN=$(kubectl get secret tunefleet -o jsonpath='{.data.auth_token}' | base64 -d)
#   kubectl port-forward service/tunefleet-head-svc 8265 &
#   tune submit gemm --address http://127.0.0.1:8265 --detach
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tunefleet
spec:
  rayVersion: "2.61.0"
  authOptions: { mode: token }
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: { num-cpus: "0" }
    template:
      spec:
        containers:
          - name: head
            image: tunefleet:cpu
            envFrom: [{ secretRef: { name: tunefleet-store, optional: true } }]
            resources:
              limits: { cpu: "2", memory: 8Gi }
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 32
      labels: { pool: cpu }
      rayStartParams: {}
      template:
        spec:
          # Pods on one host share its cores, so they must share the locks on them.
          volumes: [{ name: locks, hostPath: { path: /run/lock, type: Directory } }]
          containers:
            - name: worker
              image: tunefleet:cpu
              volumeMounts: [{ name: locks, mountPath: /host-locks }]
              env: [{ name: TUNE_LOCK_DIR, value: /host-locks/tunefleet }]
              resources:
                limits: { cpu: "4", memory: 8Gi }
    - groupName: gpu
      replicas: 1
      minReplicas: 0
      maxReplicas: 8
      labels: { pool: gpu }
      rayStartParams: {}
      template:
        spec:
          # Pods on one host share its cores, so they must share the locks on them.
          volumes: [{ name: locks, hostPath: { path: /run/lock, type: Directory } }]
          containers:
            - name: worker
              image: tunefleet:nvidia
              volumeMounts: [{ name: locks, mountPath: /host-locks }]
              env: [{ name: TUNE_LOCK_DIR, value: /host-locks/tunefleet }]
              resources:
                limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: "1" }
