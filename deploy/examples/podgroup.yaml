# Three pods that start all at once or not at all. The label makes them members, and the scheduling gate holds them
# until there is room for all three. For a Job there is a shorter way: see gang-job.yaml.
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
      schedulingGates:
        - name: tutti.operator/gang
      containers:
        - name: member
          image: registry.k8s.io/pause:3.10
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
