# The image that you built from deploy/Containerfile.
image: ""
imagePullSecrets: []

# Installs no server, but only the account and rights by which one elsewhere uses this cluster.
# Of the other values, it reads `namespaces`, `otherPods`, `enforce`, and the cluster's `namespace`,
# `scheduler_name`, `admits` and `serves`.
accessOnly: false

# With a database, Muster runs as several replicas. Without, it is one pod with SQLite on `storage`.
database:
  # A Secret that holds postgresql://USER:PASSWORD@HOST/DATABASE under `key`.
  secret: ""
  key: url

# With a database: how many, and the node labels to spread them over. Add
# topology.kubernetes.io/zone if every node has it.
replicas: 3
spreadOver: [kubernetes.io/hostname]

# Without a database: SQLite, and the logs and code of jobs. A claim that the chart made outlives
# the release.
storage:
  existingClaim: ""
  className: ""
  size: 50Gi

# Where jobs' logs are kept, in place of the database or `storage`. Give one of the two.
archive:
  # Such as s3://bucket/muster. Credentials come from `envSecrets` or the service account.
  url: ""
  # A claim that every replica can mount at once.
  claim: ""

# A Secret with the key `token`, which the operator gives as MUSTER_TOKEN. If empty, one is made,
# and outlives the release: users' secrets in the database cannot be read without it.
# Name your own if you apply the chart by `helm template`, which would make a new one each time.
tokenSecret: ""

# A Secret of type kubernetes.io/tls. If empty, the server speaks plain HTTP.
tlsSecret: ""

# Where browsers reach Muster, such as https://muster.example.org. Sign-in needs it.
publicUrl: ""

# Where browsers reach jobs' own pages, such as https://*.links.example.org. Lead it to the
# Service's port `links`.
linksUrl: ""

# Sign-in through your identity provider. What is left empty takes the server's default.
oidc:
  issuer: ""
  clientId: ""
  # A Secret with the key `client-secret`, unless the client is a public one.
  secret: ""
  scopes: ""
  userClaim: ""
  groupsClaim: ""
  domain: ""

# This cluster, as a cluster file describes it. It is applied whenever a server begins to lead.
# `staging.image` defaults to `image`, so the jobs' namespaces must be able to pull that too.
cluster:
  name: main
  # Not the server's own namespace, where a job could read the token. It must exist.
  namespace: muster-jobs

# The other namespaces that queues put pods in. They must exist. Muster can make pods in no others.
namespaces: []

# The queue file. If it is given here, nothing else may change the queues.
queues: {}

# Installs an admission policy by which, in the jobs' namespaces, work must go through Muster: as its
# own job, with its `schedulerName`, or as one of the kinds in `cluster.admits`. Needs Kubernetes 1.30.
enforce: false

# Lets Muster schedule the pods of others that have `schedulerName: muster`, such as Spark's.
# For that it may bind and delete pods in every namespace.
otherPods: true

# A Secret with kubeconfigs of more clusters. Its keys appear in /etc/muster/kubeconfigs.
kubeconfigSecret: ""

# For the Prometheus Operator and Grafana's sidecar: a PodMonitor, alert rules and a dashboard.
monitoring:
  enabled: false
  # A Secret whose key `token` holds a viewer's token.
  tokenSecret: ""
  interval: 30s
  # Those by which your Prometheus selects monitors and rules.
  labels: {}
  # With `tlsSecret`, such as {serverName: muster.example.org}: pods are scraped by their address.
  tlsConfig: {}

service:
  type: ClusterIP
  port: 8700
  annotations: {}

serviceAccount:
  # Such as those that give it a role in your cloud.
  annotations: {}

# "::" in a cluster whose pods have IPv6 addresses.
listen: 0.0.0.0

# Of each replica. Any of them may lead.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}

# More of the server's settings, such as MUSTER_RETENTION, and Secrets whose keys are more still.
env: {}
envSecrets: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
