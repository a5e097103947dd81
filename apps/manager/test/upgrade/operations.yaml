# The upgrade catches this one in the `wait` of its second step on pool-2: pool-1 is done, pool-2 is drained,
# and pool-3 and the last step have not begun.
apiVersion: operator.kubeadm.x-k8s.io/v1alpha1
kind: Operation
metadata:
  name: cycle
  labels:
    team: platform
    app.kubernetes.io/managed-by: Helm
    applyset.kubernetes.io/part-of: applyset-bmnrEbUuq0bOPHr2YyV1Ld3wBOTkEhTRzNUzHv5EUMU-v1
  annotations:
    argocd.argoproj.io/tracking-id: platform:operator.kubeadm.x-k8s.io/Operation:/cycle
spec:
  executionMode: Auto
  paused: false
  custom:
    workflow:
      - metadata: { name: cycle-before, labels: {} }
        spec:
          nodeNames: [pool-1]
          template:
            spec: { commands: [{ preflight: {} }] }
      - metadata:
          name: cycle-nodes
          labels: { step: nodes, kapp.k14s.io/app: '1700000000000000000' }
          annotations: { meta.helm.sh/release-name: platform }
        spec:
          nodeSelector: { matchLabels: { pool: a }, matchExpressions: [] }
          nodeFilter: All
          createStrategy: Serial
          template:
            metadata: { annotations: {} }
            spec:
              commands:
                - preflight: {}
                - kubectlDrain: { force: false }
                - wait: { seconds: 0, timeoutSeconds: 3600 }
                - pass: {}
                - kubectlUncordon: {}
      - metadata: { name: cycle-after }
        spec:
          nodeNames: [pool-3]
          template:
            spec: { commands: [{ pass: {} }] }
---
# Its command begins under the release, and ends while no manager runs.
apiVersion: operator.kubeadm.x-k8s.io/v1alpha1
kind: Operation
metadata:
  name: renew
spec:
  renewCertificates: { commands: [] }
