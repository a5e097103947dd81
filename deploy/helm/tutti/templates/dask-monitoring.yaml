{{- $dask := (include "tutti.controllers" . | fromYaml).dask }}
{{- if and .Values.metrics.dask.scrapeAnnotations (not $dask) }}
  {{- fail "metrics.dask.scrapeAnnotations needs controllers.dask.enabled" }}
{{- end }}

{{- with $monitor := .Values.metrics.dask.podMonitor }}
{{- if .enabled }}
{{- if not $dask }}
  {{- fail "metrics.dask.podMonitor.enabled needs controllers.dask.enabled" }}
{{- end }}
{{- /* The Prometheus Operator would accept such a PodMonitor, and then leave it out. */}}
{{- if and .interval .scrapeTimeout (gt (include "tutti.milliseconds" .scrapeTimeout | int64) (include "tutti.milliseconds" .interval | int64)) }}
  {{- fail "metrics.dask.podMonitor.scrapeTimeout must not be longer than its interval" }}
{{- end }}
{{- $namespace := include "tutti.text" .namespace | default $.Release.Namespace }}
{{- /* Releases of one name, in different namespaces, may share the namespace of their PodMonitors. */}}
{{- $prefix := ternary $.Release.Name (printf "%s.%s" $.Release.Namespace $.Release.Name) (eq $namespace $.Release.Namespace) }}

{{- /* The pod labels and the port's name in each API. A cluster that has only one group gives it its own name. */}}
{{- $apis := dict
  "charm" (dict "cluster" "dask.charmtx.com/cluster" "group" "dask.charmtx.com/cluster" "role" "dask.charmtx.com/role" "port" "http-dashboard")
  "domino" (dict "cluster" "app.kubernetes.io/instance" "group" "app.kubernetes.io/instance" "role" "app.kubernetes.io/component" "port" "dashboard" "matchLabels" (dict "app.kubernetes.io/name" "dask"))
  "official" (dict "cluster" "dask.org/cluster-name" "group" "dask.org/workergroup-name" "role" "dask.org/component" "port" "http-dashboard")
}}
{{- range $name, $api := $apis }}
{{- if has (printf "%sApi" $name) $dask.features }}
{{- $source := dict }}
{{- range list "cluster" "group" "role" }}
  {{- $_ := set $source . (printf "__meta_kubernetes_pod_label_%s" (regexReplaceAll "\\W" (get $api .) "_")) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ printf "%s-dask-%s" $prefix $name | quote }}
  namespace: {{ quote $namespace }}
  {{- include "tutti.marks" (dict "root" $ "labels" $monitor.labels) | nindent 2 }}
spec:
  selector:
    {{- with $api.matchLabels }}
    matchLabels: {{- toYaml . | nindent 6 }}
    {{- end }}
    matchExpressions:
      - { key: {{ $api.cluster }}, operator: Exists }
      - { key: {{ $api.role }}, operator: In, values: {{ uniq $monitor.roles | toJson }} }
  namespaceSelector:
    {{- with include "tutti.namespaces" $ | fromYamlArray }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  {{- with $monitor.podTargetLabels }}
  podTargetLabels: {{ toJson . }}
  {{- end }}
  podMetricsEndpoints:
    # It names no port, because a pod need not declare one.
    - path: /metrics
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      {{- with $monitor.scrapeTimeout }}
      scrapeTimeout: {{ quote . }}
      {{- end }}
      relabelings:
        # The dashboard's port is the one with its name, or else the one that the manager has noted.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_annotation_tutti_operator_metrics_port]
          targetLabel: __tmp_dask_port
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_container_port_number]
          regex: {{ $api.port }};(\d+)
          targetLabel: __tmp_dask_port
        - action: keep
          sourceLabels: [__tmp_dask_port]
          regex: \d+
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __tmp_dask_port]
          regex: ([^:]+);(\d+)
          replacement: $1:$2
          targetLabel: __address__
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __tmp_dask_port]
          regex: (.*:.*);(\d+)
          replacement: '[$1]:$2'
          targetLabel: __address__
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_annotation_tutti_operator_metrics_path]
          regex: (/.+)
          targetLabel: __metrics_path__
        # Prometheus finds a pod once for each port and container, and merges only targets with equal labels.
        - action: labeldrop
          regex: container
        - action: replace
          sourceLabels: [{{ $source.cluster }}]
          targetLabel: dask_cluster
        - action: replace
          sourceLabels: [{{ $source.role }}]
          targetLabel: dask_role
        - action: replace
          sourceLabels: [{{ $source.role }}, {{ $source.group }}]
          regex: worker;(.+)
          targetLabel: dask_worker_group
        {{- with $monitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $monitor.metricRelabelings }}
      metricRelabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
