{{- define "tutti.dnsRule" -}}
# To any address, since a node-local cache is not a pod.
- ports:
    - { protocol: UDP, port: 53 }
    - { protocol: TCP, port: 53 }
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $manager := include "tutti.selectorLabels" $ | fromYaml }}
{{- $test := merge (dict "app.kubernetes.io/name" "tutti-test") $manager }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tutti.metadata" (dict "root" $) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $manager | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # Probes need no rule: a pod's own node can always reach it.
  ingress:
    - ports:
        - { protocol: TCP, port: 8080 }
      from:
        - podSelector:
            matchLabels: {{- toYaml $test | nindent 14 }}
        {{- with .metricsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  egress:
    {{- include "tutti.dnsRule" . | nindent 4 }}
    # No label selects the API server.
    - ports:
        {{- range .apiServerPorts }}
        - { protocol: TCP, port: {{ int . }} }
        {{- end }}
      {{- with .apiServerCidrs }}
      to:
        {{- range . }}
        - ipBlock: { cidr: {{ quote . }} }
        {{- end }}
      {{- end }}
    # Workloads choose their own ports.
    - ports:
        - protocol: TCP
      to:
        {{- with include "tutti.namespaces" $ | fromYamlArray }}
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ toJson . }}
        {{- else }}
        - namespaceSelector: {}
        {{- end }}
    {{- with .extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
---
# Lets `helm test` work in a namespace that denies by default.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tutti.metadata" (dict "root" $ "name" (printf "%s-helm-test" $.Release.Name)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $test | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- include "tutti.dnsRule" . | nindent 4 }}
    - ports:
        - { protocol: TCP, port: 8080 }
      to:
        - podSelector:
            matchLabels: {{- toYaml $manager | nindent 14 }}
{{- end }}
{{- end }}
