# Ready once three members run. Tutti reports the status; placing the pods all or nothing takes a
# scheduler with the coscheduling plug-in, named in the template's schedulerName.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: trio
spec:
  minMember: 3
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trio
spec:
  replicas: 3
  selector:
    matchLabels:
      app: trio
  template:
    metadata:
      labels:
        app: trio
        scheduling.x-k8s.io/pod-group: trio
    spec:
      containers:
        - name: member
          image: registry.k8s.io/pause:3.10
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
