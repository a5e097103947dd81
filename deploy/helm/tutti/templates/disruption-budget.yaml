{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tutti.metadata" (dict "root" .) | nindent 2 }}
spec:
  # Not minAvailable, which would block a drain for ever with one replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tutti.selectorLabels" . | nindent 6 }}
{{- end }}
