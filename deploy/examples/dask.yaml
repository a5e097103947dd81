# A Dask scheduler with three workers. Clients connect to tcp://example-scheduler:8786.
apiVersion: dask.charmtx.com/v1alpha1
kind: Cluster
metadata:
  name: example
spec:
  scheduler:
    template:
      spec:
        containers:
          - name: scheduler
            image: ghcr.io/dask/dask:2025.9.1
            args: [dask, scheduler]
            resources:
              requests: { cpu: 250m, memory: 512Mi }
  workers:
    replicas: 3
    template:
      spec:
        containers:
          - name: worker
            image: ghcr.io/dask/dask:2025.9.1
            # Tutti sets these variables, and DASK_SCHEDULER_ADDRESS.
            args:
              - dask
              - worker
              - --name=$(DASK_WORKER_NAME)
              - --host=$(DASK_WORKER_ADDRESS)
              - --worker-port=$(DASK_WORKER_PORT)
              - --dashboard-address=$(DASK_WORKER_ADDRESS):$(DASK_DASHBOARD_PORT)
              - --nthreads=1
            resources:
              requests: { cpu: 250m, memory: 1Gi }
              limits: { memory: 1Gi }
