{{- if .Values.metrics.secure.enabled }}
{{- $create := list "create" }}
{{- $tokens := dict "apiGroups" (list "authentication.k8s.io") "resources" (list "tokenreviews") "verbs" $create }}
{{- $access := dict "apiGroups" (list "authorization.k8s.io") "resources" (list "subjectaccessreviews") "verbs" $create }}
{{- /* Reviews are cluster-scoped, so this is a ClusterRole also with `namespaces`. */}}
{{- include "tutti.grant" (dict "root" . "name" "metrics-auth" "rules" (list $tokens $access)) }}

{{- $tester := dict "name" (printf "%s-helm-test" .Release.Name) }}
{{- $read := dict "nonResourceURLs" (list "/metrics") "verbs" (list "get") }}
{{- include "tutti.grant" (dict "root" . "name" "metrics-reader" "rules" (list $read) "account" $tester) }}
  {{- range .Values.metrics.secure.readers }}
  - kind: ServiceAccount
    name: {{ include "tutti.text" .name | quote }}
    namespace: {{ include "tutti.text" .namespace | quote }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tutti.metadata" (dict "root" . "name" $tester.name) | nindent 2 }}
{{- end }}
