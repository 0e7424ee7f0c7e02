# The volume on which the head of raycluster.yaml keeps the results of all jobs, CUDA or other. It outlasts the cluster.
#
# What has been run: nothing. It has not been applied.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tunefleet-head-store
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 10Gi } }
