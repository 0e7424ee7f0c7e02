# The fields that our manifests may use, as JSON schemas, for checkouts without KubeRay's own resource definitions.
text: &text { type: string }
count: &count { type: integer, minimum: 0 }
texts: &texts { type: object, additionalProperties: *text }

container: &container
  type: object
  required: [name, image]
  properties:
    name: *text
    image: *text
    command: { type: array, items: *text }
    securityContext: { type: object, properties: { runAsUser: *count } }
    env: { type: array, items: { type: object, required: [name], properties: { name: *text, value: *text } } }
    envFrom:
      type: array
      items:
        type: object
        properties: { secretRef: { type: object, properties: { name: *text, optional: { type: boolean } } } }
    resources: { type: object, properties: { limits: *texts } }
    volumeMounts:
      type: array
      items: { type: object, required: [name, mountPath], properties: { name: *text, mountPath: *text } }

template: &template
  type: object
  properties:
    spec:
      type: object
      required: [containers]
      properties:
        containers: { type: array, items: *container }
        initContainers: { type: array, items: *container }
        securityContext: { type: object, properties: { fsGroup: *count, fsGroupChangePolicy: *text } }
        volumes:
          type: array
          items:
            type: object
            required: [name]
            properties:
              name: *text
              hostPath: { type: object, properties: { path: *text, type: *text } }
              persistentVolumeClaim: { type: object, properties: { claimName: *text } }

cluster: &cluster
  type: object
  required: [headGroupSpec]
  properties:
    rayVersion: *text
    enableInTreeAutoscaling: { type: boolean }
    authOptions: { type: object, properties: { mode: { enum: [token, disabled] } } }
    headGroupSpec:
      type: object
      required: [template]
      properties: { serviceType: *text, rayStartParams: *texts, template: *template }
    workerGroupSpecs:
      type: array
      items:
        type: object
        required: [groupName, template]
        properties:
          groupName: *text
          replicas: *count
          minReplicas: *count
          maxReplicas: *count
          labels: *texts
          rayStartParams: *texts
          template: *template

raycluster:
  type: object
  properties:
    apiVersion: { enum: [ray.io/v1] }
    kind: { enum: [RayCluster] }
    metadata: *texts
    spec: *cluster

rayjob:
  type: object
  properties:
    apiVersion: { enum: [ray.io/v1] }
    kind: { enum: [RayJob] }
    metadata: *texts
    spec:
      type: object
      properties:
        entrypoint: *text
        runtimeEnvYAML: *text
        shutdownAfterJobFinishes: { type: boolean }
        rayClusterSpec: *cluster
