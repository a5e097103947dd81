# A Dask cluster that grows from one to five workers with its load.
# Clients connect to tcp://adaptive-scheduler:8786.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: adaptive
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: ghcr.io/dask/dask:2025.9.1
          args: [dask, scheduler]
          ports:
            - { name: tcp-comm, containerPort: 8786 }
            - { name: http-dashboard, containerPort: 8787 }
          readinessProbe:
            httpGet: { path: /health, port: http-dashboard }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
    service:
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard }
  worker:
    spec:
      containers:
        - name: worker
          image: ghcr.io/dask/dask:2025.9.1
          # Tutti sets this variable, and DASK_SCHEDULER_ADDRESS.
          args: [dask, worker, --name=$(DASK_WORKER_NAME), --nthreads=1]
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 1Gi }
---
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: adaptive
spec:
  cluster: adaptive
  minimum: 1
  maximum: 5
  cooldownSeconds: 60
