{{/* A value as text. Helm reads 1234567 in a file as a float, which would print as 1.234567e+06. */}}
{{- define "tutti.text" -}}
{{ if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end }}

{{/* A list of maps as one map of text, in which the later ones win. */}}
{{- define "tutti.textMap" -}}
{{- $merged := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $_ := set $merged $key (include "tutti.text" $value) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $merged }}
{{- end }}

{{/* A duration of Prometheus's, such as 1m30s. */}}
{{- define "tutti.milliseconds" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 "w" 604800000 "y" 31536000000 }}
{{- $sum := 0 }}
{{- range regexFindAll "\\d+[a-z]+" . -1 }}
  {{- $sum = add $sum (mul (regexFind "\\d+" . | atoi) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $sum }}
{{- end }}

{{/* Empty under `helm template` and Argo CD, where `lookup` finds nothing, whatever the cluster holds. */}}
{{- define "tutti.seesCluster" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{/* Not .Chart.Name, which an alias changes. */}}
{{- define "tutti.selectorLabels" -}}
app.kubernetes.io/name: tutti
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/*
Labels and annotations. `labels` and `annotations` are added to the common ones. The chart's own labels,
and then `ownLabels`, come last, so that no value can break a selector.
*/}}
{{- define "tutti.marks" -}}
{{- $own := include "tutti.selectorLabels" .root | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service -}}
labels: {{- include "tutti.textMap" (list .root.Values.commonLabels .labels $own .ownLabels) | nindent 2 }}
{{- if or .root.Values.commonAnnotations .annotations }}
annotations: {{- include "tutti.textMap" (list .root.Values.commonAnnotations .annotations) | nindent 2 }}
{{- end }}
{{- end }}

{{/* The metadata of an object in the release's namespace, named like the release unless `name` is given. */}}
{{- define "tutti.metadata" -}}
name: {{ .name | default .root.Release.Name | quote }}
namespace: {{ quote .root.Release.Namespace }}
{{ include "tutti.marks" . }}
{{- end }}

{{/* For what lives outside the release's namespace, where two releases may have the same name. */}}
{{- define "tutti.globalName" -}}
{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{/* A release's name may have a dot or start with a digit, and a Service's may not. */}}
{{- define "tutti.serviceName" -}}
{{- $name := .Release.Name }}
{{- if not (regexMatch "^[a-z][^.]*$" $name) }}
  {{- $name = printf "tutti-%s-%s" (replace "." "-" $name | trunc 40) (sha256sum $name | trunc 6) }}
{{- end }}
{{- $name }}-metrics
{{- end }}

{{/* The managed namespaces as a list of text. Read it with fromYamlArray. */}}
{{- define "tutti.namespaces" -}}
{{- $names := list }}
{{- range .Values.namespaces }}
  {{- $names = append $names (include "tutti.text" .) }}
{{- end }}
{{- toYaml (uniq $names) }}
{{- end }}

{{/* The latest apiVersion in which the cluster serves MutatingAdmissionPolicies, if any. */}}
{{- define "tutti.mutatingPolicyVersion" -}}
{{- $version := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}
    {{- $version = . }}
  {{- end }}
{{- end }}
{{- $version }}
{{- end }}

{{/* Adds `part` to `sum`: lists are joined without repeats, booleans are or-ed, and maps are added by key. */}}
{{- define "tutti.addUp" -}}
{{- $sum := .sum }}
{{- range $key, $value := .part }}
  {{- if kindIs "map" $value }}
    {{- $_ := set $sum $key (get $sum $key | default dict) }}
    {{- include "tutti.addUp" (dict "sum" (get $sum $key) "part" $value) }}
  {{- else if kindIs "slice" $value }}
    {{- $_ := set $sum $key (concat (get $sum $key | default list) $value | uniq) }}
  {{- else }}
    {{- $_ := set $sum $key (or (get $sum $key) $value) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* By name, what each enabled controller needs with its enabled features, their names as `features`, its settings as `chosen`, and the `flags` for both. Read it with fromYaml. */}}
{{- define "tutti.controllers" -}}
{{- $enabled := dict }}
{{- range $name, $settings := .Values.controllers }}
  {{- $data := $.Files.Get (printf "generated/%s/controller.yaml" $name) | fromYaml }}
  {{- if not $data.name }}
    {{- fail (printf "controllers.%s: there is no such controller" $name) }}
  {{- end }}
  {{- if $settings.enabled }}
    {{- $needs := set $data.own "flags" list }}
    {{- $switches := list }}
    {{- $on := list }}
    {{- range $data.features }}
      {{- $isOn := $.Values }}
      {{- range splitList "." .switch }}
        {{- $isOn = index $isOn . }}
      {{- end }}
      {{- $_ := set $needs "flags" (append $needs.flags (printf "%s=%t" .flag $isOn)) }}
      {{- /* As the manager decides it. */}}
      {{- if and $isOn (or (not .requires) (has .requires $on)) }}
        {{- $on = append $on .name }}
        {{- include "tutti.addUp" (dict "sum" $needs "part" (omit . "name" "flag" "switch" "requires")) }}
      {{- end }}
      {{- if .reconciles }}
        {{- $switches = append $switches .switch }}
      {{- end }}
    {{- end }}
    {{- $_ := set $needs "chosen" dict }}
    {{- range $data.choices }}
      {{- $choice := index $settings .key }}
      {{- /* Helm reads an unquoted `off` as false. */}}
      {{- if kindIs "bool" $choice }}
        {{- $choice = "off" }}
      {{- end }}
      {{- if $choice }}
        {{- $_ := set $needs.chosen .key $choice }}
        {{- $_ := set $needs "flags" (append $needs.flags (printf "%s=%s" .flag $choice)) }}
      {{- end }}
    {{- end }}
    {{- range $needs.conditional }}
      {{- if not (has (get $needs.chosen .key | default .default) .unless) }}
        {{- include "tutti.addUp" (dict "sum" $needs "part" .rights) }}
      {{- end }}
    {{- end }}
    {{- if not $needs.reconciles }}
      {{- fail (printf "controllers.%s has nothing left to reconcile: set one of %s to true, or controllers.%s.enabled to false" $name (join ", " $switches) $name) }}
    {{- end }}
    {{- if and $needs.clusterScoped $.Values.namespaces }}
      {{- fail (printf "controllers.%s cannot be enabled together with namespaces: its kinds are cluster-scoped" $name) }}
    {{- end }}
    {{- $_ := set $enabled $name (set $needs "features" $on) }}
  {{- end }}
{{- end }}
{{- if not $enabled }}
  {{- fail "no controller is enabled: set controllers.<name>.enabled=true for at least one" }}
{{- end }}
{{- toYaml $enabled }}
{{- end }}

{{/* A role and its binding to `account`, or else the manager: a Role given a namespace, a ClusterRole without one. */}}
{{- define "tutti.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s:%s" (include "tutti.globalName" .root) .name | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  {{- include "tutti.marks" (dict "root" .root) | nindent 2 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  {{- include "tutti.marks" (dict "root" .root) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ (.account).name | default .root.Release.Name | quote }}
    namespace: {{ (.account).namespace | default .root.Release.Namespace | quote }}
{{- end }}
