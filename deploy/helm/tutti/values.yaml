# Each switch turns a controller, its CRDs and its permissions on or off together.
controllers:
  dask:
    enabled: true
  podgroup:
    enabled: true
  dsworker:
    enabled: true
  # Off unless asked for, since it acts on nodes.
  runtimetaskgroup:
    enabled: false

crds:
  # Whether the release installs and upgrades the CRDs. It never deletes one.
  install: true

# The namespaces to manage. Empty means all of them.
namespaces: []

replicas: 2

image:
  # Tutti is on no public registry: build the image, push it, and name it here.
  repository: localhost/tutti
  # The chart's appVersion when empty.
  tag: ''
  pullPolicy: IfNotPresent

logLevel: info
extraArgs: []

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 512Mi
