# Makes one task for each Linux node, two nodes at a time. These commands change nothing on a node.
# The tasks stay Pending until the chart's agent.enabled is set.
apiVersion: operator.kubeadm.x-k8s.io/v1alpha1
kind: RuntimeTaskGroup
metadata:
  name: roll-call
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  createStrategy: Parallel
  maxParallel: 2
  selector:
    matchLabels:
      app: roll-call
  template:
    metadata:
      labels:
        app: roll-call
    spec:
      commands:
        - pass: {}
        - wait:
            seconds: 2
