# A Dask scheduler with three workers, in Domino's API. Pods labelled dask-client=true connect to
# tcp://example-dask-scheduler:8786.
apiVersion: distributed-compute.dominodatalab.com/v1alpha1
kind: DaskCluster
metadata:
  name: example
spec:
  image:
    registry: ghcr.io
    repository: dask/dask
    tag: 2025.9.1
  scheduler:
    resources:
      requests: { cpu: 250m, memory: 512Mi }
  worker:
    replicas: 3
    resources:
      requests: { cpu: 250m, memory: 1Gi }
      limits: { cpu: '1', memory: 1Gi }
