# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: pchwatch
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret of yours with the keys admin-token and redis-password. Without it the chart makes one,
# and keeps it across upgrades. Set it if the chart is rendered with `helm template` or by Argo CD.
existingSecret: ""
# A key of that Secret with a token for /metrics, which the ServiceMonitor then sends. Without it,
# serviceMonitor opens /metrics to the cluster. The chart's own Secret has one as metrics-token.
metricsTokenKey: ""

# Where alerts and dashboards link to.
links:
  hub: ""  # the hub's address, as people open it; by default, the Ingress
  runbooks: ""  # where docs/runbooks.md is published

# For the API, the Celery workers and Redis.
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

# More PCHWATCH_* variables for the API and the Celery workers, as a container's `env`.
extraEnv: []

api:
  replicas: 1
  listenHost: 0.0.0.0  # "::" on an IPv6 cluster
  port: 9418
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

worker:
  replicas: 1
  concurrency: 2
  buildbotUrl: ""  # a Buildbot master to poll for failed builds
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

redis:
  # Such as rediss://redis.example.org:6379/0, or redis+sentinel://a:26379,b:26379/MASTER/0.
  # Then the chart runs no Redis of its own.
  # The password, if there is one, is the key redis-password of existingSecret.
  externalUrl: ""
  image: redis:7.4-alpine
  port: 6379
  persistence:
    enabled: true
    size: 2Gi
    storageClass: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

service:
  type: ClusterIP
  annotations: {}

# Routes everything but /metrics, /healthz and /readyz.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# Only the hub may reach Redis, and nothing may reach the Celery workers.
networkPolicy:
  enabled: false
  apiFrom: []  # NetworkPolicy peers that may reach the API; empty allows all

serviceMonitor:
  enabled: false
  interval: 30s
  job: pchwatch-hub  # each hub that one Prometheus scrapes needs its own
  labels: {}

prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

# An agent on each node, which observes and never repairs. Its hostPath volumes need a namespace at
# the privileged Pod Security level.
agent:
  enabled: false
  dirs: []  # build directories on the node, mounted read-only at the same paths
  # The agent must see the headers that builds see, or it would find them missing. Either list the
  # node's directories, such as /usr/include and /usr/lib/llvm-22, or name an image that has both
  # the builds' toolchain and pchwatch.
  toolchainDirs: []
  image: ""
  owner: ""
  # A Secret with one agent token for each node, under the node's name. Without it the agents
  # report to no hub, and Prometheus scrapes them.
  tokenSecret: ""
  # A directory on the node that runAsUser may write. Without it, a new pod starts a new ledger.
  stateDir: ""
  port: 9417
  runAsUser: 10001  # must be able to read the trees
  runAsGroup: 10001
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
