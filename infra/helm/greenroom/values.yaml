# The image of the services, built from infra/Dockerfile. Required.
image: ""
imagePullSecrets: []

# A Secret of yours, with GREENROOM_DATABASE, GREENROOM_ADMIN_TOKEN, GREENROOM_SERVICE_TOKEN, AWS_ACCESS_KEY_ID,
# AWS_SECRET_ACCESS_KEY and, if you like, HF_TOKEN. Each pod is given only the keys that it needs.
secret: greenroom
# Another, with the variables that `endpoint_keys` and `judges` name.
endpointSecret: ""

# Such as s3://models/greenroom. Required.
store: ""
s3Endpoint: https://s3.amazonaws.com
s3Region: ""

gateway:
  # A kubernetes.io/tls Secret. Required, unless `plaintext` says that an ingress or a mesh ends TLS.
  tlsSecret: ""
  plaintext: false
  serviceType: ClusterIP

# The `kubernetes` setting, for predictors and Jobs. Its image is the services' by default.
# With a `gpu` it must be a CUDA one: a pod that cannot use its GPU fails.
workers:
  image: ""
  gpu: nvidia.com/gpu
  device_bytes: 40GiB

# Any other settings, by their names in the manual.
settings:
  max_attempts: 8  # together they outlast the takeover of a dead replica
otlpEndpoint: ""

# `replicas` and `resources` can be set for each service too.
replicas: 2
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
services:
  gateway: {}
  storage: {}
  quantizer: {}
  deployer: {}
  stress-checker: {}
  scorer:  # its judges run in its own pod
    resources:
      requests: {cpu: "2", memory: 4Gi}
      limits: {memory: 8Gi}
  trainer:
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {memory: 8Gi}

networkPolicy:
  enabled: true
  # Who may reach the gateway; anyone by default.
  callers: []
  # Who may read the metrics.
  scrapers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
