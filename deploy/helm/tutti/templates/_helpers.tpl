{{- define "tutti.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tutti.labels" -}}
{{ include "tutti.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* For what lives outside the release's namespace, where two releases may have the same name. */}}
{{- define "tutti.globalName" -}}
{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{/* The generated data of each enabled controller, by name. Read it with fromYaml. */}}
{{- define "tutti.controllers" -}}
{{- $enabled := dict }}
{{- range $name, $settings := .Values.controllers }}
  {{- $data := $.Files.Get (printf "generated/%s/controller.yaml" $name) | fromYaml }}
  {{- if not $data.name }}
    {{- fail (printf "controllers.%s: there is no such controller" $name) }}
  {{- end }}
  {{- if $settings.enabled }}
    {{- if and $data.clusterScoped $.Values.namespaces }}
      {{- fail (printf "controllers.%s cannot be enabled together with namespaces: its kinds are cluster-scoped" $name) }}
    {{- end }}
    {{- $_ := set $enabled $name $data }}
  {{- end }}
{{- end }}
{{- if not $enabled }}
  {{- fail "no controller is enabled: set controllers.<name>.enabled=true for at least one" }}
{{- end }}
{{- toYaml $enabled }}
{{- end }}

{{/* A role and its binding to the manager: a Role given a namespace, a ClusterRole without one. */}}
{{- define "tutti.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "tutti.globalName" .root }}:{{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tutti.labels" .root | nindent 4 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "tutti.globalName" .root }}:{{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "tutti.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "tutti.globalName" .root }}:{{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote .root.Release.Name }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}
