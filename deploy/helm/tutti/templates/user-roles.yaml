{{- /* The built-in edit role takes in view, and admin takes in edit. */}}
{{- if .Values.rbac.aggregateRoles }}
{{- range $name, $controller := include "tutti.controllers" . | fromYaml }}
{{- range $role, $rules := $controller.userRules }}
{{- if $rules }}
{{- $own := dict (printf "rbac.authorization.k8s.io/aggregate-to-%s" $role) "true" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s:aggregate-to-%s" (include "tutti.globalName" $) $name $role | quote }}
  {{- include "tutti.marks" (dict "root" $ "ownLabels" $own) | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
