# Required: the image that you built from docker/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Each shard is a Deployment with a slot of its own. `helm upgrade` can change the number.
shards: 1
# Of each shard. One relays, and the others stand by.
replicas: 2

# The text of the TOML file: `--set-file settings=walrelay.toml`. It goes into a ConfigMap, so keep
# passwords out of it. The chart sets `listen`, `shard` and the files below.
settings: ""

# Keys of Secrets that you made. Each becomes /etc/walrelay/NAME. These names also set NAME-file:
# database-url, database-password, broker-url, broker-password, broker-ca, broker-cert, broker-key
# and console-token. Any other is only a file, such as a URL's sslrootcert. `null` removes one.
secrets:
  database-url: {name: walrelay, key: database-url}
  broker-url: {name: walrelay, key: broker-url}

# Runs `walrelay init` before each install and upgrade. If it fails, nothing is rolled out.
init:
  enabled: true
  # Replace those above for this step alone, such as the database-url of the table's owner.
  secrets: {}
  # The role of the relay's own database-url, if that is not the owner.
  grantTo: ""
  # A new slot waits for open transactions, and a new number of shards for the old ones to drain.
  # Keep this under Helm's --timeout.
  activeDeadlineSeconds: 280

# For metrics, probes and the console. An IPv6 cluster needs "[::]".
listen:
  host: 0.0.0.0
  port: 9464

scraping:
  # The prometheus.io annotations.
  annotations: true
  # For the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}

# Where the pods of one shard stay apart, and what happens if they cannot.
spread:
  kubernetes.io/hostname: DoNotSchedule
  topology.kubernetes.io/zone: ScheduleAnyway

# The relay holds window-bytes and a few copies of its largest row.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 512Mi}

# More than stop-timeout and link-timeout together, or a stop may repeat events.
terminationGracePeriodSeconds: 45

# Where the platform assigns these, as OpenShift does, set each to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
