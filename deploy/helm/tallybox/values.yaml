# docs/kubernetes.md explains how to install this chart.

# The service's own image, built from the repository's Dockerfile.
image:
  repository: ""
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# The PostgreSQL that the replicas share. Give its URL, or a secret in the release's namespace that holds that.
database:
  url: ""
  existingSecret: ""
  key: uri

# A secret with `api-key`, `secret-key` and `signing-key.pem`. Without one, the first installation makes it. Tools that
# render the chart without a cluster, such as Argo CD, need one: they would make new keys each time.
keys:
  existingSecret: ""

sandbox:
  # Empty for the release's name with `-sandboxes`. Nothing else may live there: the service can run any pod in it.
  namespace: ""
  createNamespace: true
  baseImage: python:3.12-slim
  # Built from `tallybox build-context science`. Without it, jobs run in the base image.
  scienceImage: ""
  # False for images that were loaded onto the nodes.
  pull: true
  # Names of secrets in the sandboxes' namespace.
  pullSecrets: []
  runtimeClass: ""
  priorityClass: ""
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # A ResourceQuota's `hard`, such as {pods: 60, limits.memory: 40Gi}. The replicas size themselves by it.
  # Allow at least five pods for each replica, and five for the one that a rolling update adds.
  quota: {}
  networkPolicy: true

# Any of docs/settings.md, such as TALLYBOX_REUSE: conversation. These replace what the chart would set.
settings: {}
# Further variables and sources of variables, as a container has them. Use these for settings that are secret.
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

# How long a replica that is being replaced may take to finish its jobs.
shutdownSeconds: 660
# For uploads and outputs that wait for their commit.
spoolSize: 4Gi

service:
  type: ClusterIP
  port: 8080
  annotations: {}

resources:
  requests:
    cpu: 250m
    memory: 256Mi
  limits:
    memory: 2Gi
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# A ConfigMap for Grafana's sidecar, which finds it by these labels.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
