# Ready once three members run. To start the pods all at once or not at all, give the template the
# scheduling gate tutti.operator/gang.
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
