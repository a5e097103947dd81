{{- define "tutti.metricsHost" -}}
{{ include "tutti.serviceName" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "tutti.metricsUrl" -}}
{{ ternary "https" "http" .Values.metrics.secure.enabled }}://{{ include "tutti.metricsHost" . }}:8080/metrics
{{- end }}

{{/* The name of the Secret with the serving certificate. Empty for plain HTTP, and for a self-signed certificate. */}}
{{- define "tutti.certificateSecret" -}}
{{- $name := include "tutti.text" .Values.metrics.secure.certificateSecret }}
{{- if and $name (not .Values.metrics.secure.enabled) }}
  {{- fail "metrics.secure.certificateSecret needs metrics.secure.enabled=true" }}
{{- end }}
{{- $name }}
{{- end }}

{{/* The name that clients expect in that certificate. */}}
{{- define "tutti.metricsServerName" -}}
{{ .Values.metrics.secure.serverName | default (include "tutti.metricsHost" .) }}
{{- end }}
