# Built from deploy/Dockerfile. An empty tag is the chart's appVersion; a digest wins over the tag.
image:
  repository: ebbcache
  tag: ""
  digest: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
# For every object and pod.
commonLabels: {}

# Shards follow the CPU limit and maxmemory follows the memory limit, from 100m and 64Mi upward.
# Requests that are left out equal the limits, which makes the pod Guaranteed.
resources:
  limits:
    cpu: 1
    memory: 512Mi

# The number of caches. Outside a cluster they are independent, and the proxy or the client spreads keys over them.
replicas: 1

# The caches share Redis Cluster's slots, and rebalance by themselves when `replicas` changes.
cluster:
  enabled: false
  # What clients are told to connect to: ip or hostname. Empty means host names with TLS, and else addresses.
  announce: ""
  # The slots of each cache, such as "0-99 200-8191". Empty shares them evenly.
  slots: []

# The number of copies beside each cache, up to 5. One takes over, warm, when the primary stops or is lost.
standbys: 0

# The Service that clients use, or each cache's if there are several and no proxy.
service:
  type: ClusterIP
  annotations: {}
# With standbys: the one that offers all copies for reads.
readService:
  type: ClusterIP
  annotations: {}

# Directives of docs/settings.md. A list repeats the directive.
config:
  maxmemory-policy: allkeys-adaptive

auth:
  # false lets in everyone who can reach the port.
  enabled: true
  # A Secret with the default user's password. If empty, a Job creates one in the cluster, once.
  existingSecret: ""
  key: password

acl:
  # A Secret with a file of `user` lines.
  existingSecret: ""
  key: users.acl
  # If the default user may not replicate: the user as whom the servers log in to each other,
  # and the key of its password in that Secret.
  standbyUser: ""
  standbyKey: standby-password

tls:
  # A Secret with tls.crt, tls.key and ca.crt. With one, the port speaks only TLS.
  existingSecret: ""
  # Require client certificates signed by its ca.crt.
  authClients: false
  # For `helm test` and the benchmark: a Secret of the same form (default: the server's), and the name to expect in the
  # server's certificate (default: the Service's).
  clientSecret: ""
  serverName: ""

# A volume for snapshots, so that restarts begin warm. Kubernetes cannot change enabled, size or storageClass in place.
persistence:
  enabled: false
  # At least twice maxmemory: the old snapshot stays until the new one is whole.
  size: 4Gi
  storageClass: ""
  # A claim to use instead, for one cache without standbys.
  existingClaim: ""
  # Besides at shutdown: pairs of seconds and changes.
  save: 900 1

# null derives it from the resources, long enough to hand over, to give slots away and to save.
terminationGracePeriodSeconds: null

# The default seccomp profile forbids io_uring, which only saves snapshots some CPU. This selects
# deploy/seccomp/ebbcache.json, which must be on every node at this path below the kubelet's seccomp directory.
ioUring:
  enabled: false
  seccompProfile: profiles/ebbcache.json

# On OpenShift, set these three to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

probes:
  startup: {periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 60}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 2, timeoutSeconds: 3, failureThreshold: 3}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # NetworkPolicy peers. Who may connect: by default, the pods of this namespace.
  clients:
    - podSelector: {}
  # Who may read the metrics port: by default, any pod.
  scrapers:
    - namespaceSelector: {}

# Each gets the labelSelector of the pods that it spreads.
topologySpreadConstraints:
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# Of the caches' pods. With standbys or a cluster, and no name, one is always created. Either way it is given the rights that it needs.
serviceAccount:
  create: false
  name: ""
  annotations: {}

# The StatefulSet's. With standbys, leave maxUnavailable at 1.
updateStrategy: {}

# Added to the caches' pods as they are. The first two go to the server's container.
extraEnv: []
extraVolumeMounts: []
extraVolumes: []
extraContainers: []

# The first two need the Prometheus operator. The dashboard is a ConfigMap for Grafana's sidecar.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# twemproxy, which gives the replicas one address.
proxy:
  enabled: false
  replicas: 2
  # Built from deploy/twemproxy/Dockerfile.
  image:
    repository: ebbcache-proxy
    tag: ""
    digest: ""
  # While a cache is down, true moves its keys to the others, and false answers them with errors. A key that has moved
  # and moved back can show an older value.
  autoEject: false
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 256Mi}

# A Job that runs memtier_benchmark once. It writes keys into the cache.
benchmark:
  enabled: false
  image:
    repository: redislabs/memtier_benchmark
    tag: 2.1.4
    digest: ""
  args: [--test-time=30, --threads=1, --clients=50, --pipeline=16, --hide-histogram]
  resources:
    limits: {cpu: 1, memory: 256Mi}
