# Reports what renewing every certificate of the control plane would do, and changes nothing.
# It waits until the chart's agent.enabled is set.
apiVersion: operator.kubeadm.x-k8s.io/v1alpha1
kind: Operation
metadata:
  name: rehearse-renewal
spec:
  executionMode: DryRun
  renewCertificates: {}
