{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "tutti.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  # With no jobLabel, the job is the Service's name, which the alerts select.
  selector:
    matchLabels: {{- include "tutti.selectorLabels" $ | nindent 6 }}
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  endpoints:
    - port: metrics
      path: /metrics
      {{- if $.Values.metrics.secure.enabled }}
      scheme: https
      {{- with include "tutti.text" .tokenSecret }}
      authorization:
        credentials: { name: {{ quote . }}, key: token }
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      tlsConfig:
        {{- with $secret := include "tutti.certificateSecret" $ }}
        # Prometheus connects to each pod's IP, which no certificate names.
        serverName: {{ include "tutti.metricsServerName" $ | quote }}
        {{- with $.Values.metrics.secure.caKey }}
        ca:
          secret: { name: {{ quote $secret }}, key: {{ quote . }} }
        {{- end }}
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
      {{- end }}
      {{- with .interval }}
      interval: {{ quote . }}
      {{- end }}
      {{- with .scrapeTimeout }}
      scrapeTimeout: {{ quote . }}
      {{- end }}
      {{- with .relabelings }}
      relabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .metricRelabelings }}
      metricRelabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}

{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $target := printf "job=%q,namespace=%q" (include "tutti.serviceName" $) $.Release.Namespace }}
{{- if .selector }}
  {{- $matchers := list }}
  {{- range $label, $value := include "tutti.textMap" (list .selector) | fromYaml }}
    {{- if not (regexMatch "^[a-zA-Z_]\\w*$" $label) }}
      {{- fail (printf "metrics.prometheusRule.selector: %q is not a Prometheus label name" $label) }}
    {{- end }}
    {{- $matchers = append $matchers (printf "%s=%q" $label $value) }}
  {{- end }}
  {{- $target = join "," $matchers }}
{{- else if and $.Values.metrics.scrapeAnnotations (not $.Values.metrics.serviceMonitor.enabled) }}
  {{- fail "set metrics.prometheusRule.selector to the labels that your Prometheus gives pods scraped by annotation, or the alerts match nothing" }}
{{- end }}
{{- $rules := $.Files.Get "monitoring/alerts.yaml" | fromYaml }}
{{- range $rules.groups }}
  {{- range .rules }}
    {{- $_ := set . "expr" (replace `job="tutti-metrics",namespace="tutti-system"` $target .expr) }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tutti.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  groups: {{- required "monitoring/alerts.yaml has no groups" $rules.groups | toYaml | nindent 4 }}
{{- end }}
{{- end }}

{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tutti.metadata" (dict "root" $ "name" (printf "%s-dashboard" $.Release.Name) "labels" .labels "annotations" .annotations) | nindent 2 }}
data:
  tutti.json: {{ $.Files.Get "monitoring/dashboard.json" | required "monitoring/dashboard.json is missing" | toJson }}
{{- end }}
{{- end }}
