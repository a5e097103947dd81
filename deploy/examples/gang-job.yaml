# The shortest way to a gang: one label. Tutti makes the PodGroup job-quartet, and starts all four pods or none.
apiVersion: batch/v1
kind: Job
metadata:
  name: quartet
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels:
        # It works on the Job itself too. Here the pods carry it, so not even the first can start early.
        tutti.operator/gang: 'true'
    spec:
      restartPolicy: Never
      containers:
        - name: member
          image: registry.k8s.io/pause:3.10
          resources:
            requests:
              cpu: 10m
              memory: 16Mi
