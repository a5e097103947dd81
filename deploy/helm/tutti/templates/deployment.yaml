{{- /* For the next upgrade, which must know the CRDs that it drops from the release. */}}
{{- $crds := dict "tutti.operator/crds" (include "tutti.crdNames" . | fromYamlArray | join ",") }}
{{- $selector := list }}
{{- range $key, $value := include "tutti.selectorLabels" . | fromYaml }}
  {{- $selector = append $selector (printf "%s=%s" $key $value) }}
{{- end }}
{{- $certificateSecret := include "tutti.certificateSecret" . }}
{{- $annotations := dict }}
{{- if .Values.metrics.scrapeAnnotations }}
  {{- $annotations = dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics" }}
  {{- if .Values.metrics.secure.enabled }}
    {{- $_ := set $annotations "prometheus.io/scheme" "https" }}
  {{- end }}
{{- end }}
{{- $annotations = include "tutti.textMap" (list $annotations .Values.podAnnotations) | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tutti.metadata" (dict "root" . "annotations" $crds) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  # A new pod gets Ready as a standby, so it never waits for the old one's lease.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      # With a spare replica, a rollout also gets by without room for one more pod.
      maxUnavailable: {{ ternary 1 0 (gt (int .Values.replicas) 1) }}
  selector:
    matchLabels: {{- include "tutti.selectorLabels" . | nindent 6 }}
  template:
    metadata: {{- include "tutti.marks" (dict "root" . "labels" .Values.podLabels "annotations" $annotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ quote .Release.Name }}
      {{- include "tutti.podSettings" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        # A preference, so that one node is enough.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tutti.selectorLabels" . | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      containers:
        - name: manager
          {{- include "tutti.containerSettings" . | nindent 10 }}
          args:
            - --controllers={{ include "tutti.controllers" . | fromYaml | keys | sortAlpha | join "," }}
            {{- range include "tutti.controllers" . | fromYaml }}
            {{- range .flags }}
            - {{ . }}
            {{- end }}
            {{- end }}
            {{- range include "tutti.agentFlags" . | fromYamlArray }}
            - {{ quote . }}
            {{- end }}
            {{- with include "tutti.placeholderTemplate" . }}
            - --podgroup-placeholder-template={{ . }}
            {{- end }}
            {{- with include "tutti.namespaces" . | fromYamlArray }}
            - --namespaces={{ join "," . }}
            {{- end }}
            - --manager-labels={{ join "," $selector }}
            - --leader-elect
            - --leader-election-id={{ .Release.Name }}
            {{- if .Values.metrics.secure.enabled }}
            - --metrics-secure
            {{- end }}
            {{- if $certificateSecret }}
            - --metrics-cert-path=/etc/tutti/metrics-certificate
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.extraArgs }}
            - {{ include "tutti.text" . | quote }}
            {{- end }}
          {{- with include "tutti.env" . | fromYamlArray }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Patient, since a restart makes a manager that is busy with a long list begin it again.
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{- include "tutti.resources" . | trim | nindent 12 }}
          {{- end }}
      {{- with $certificateSecret }}
          volumeMounts:
            - name: metrics-certificate
              mountPath: /etc/tutti/metrics-certificate
              readOnly: true
      volumes:
        - name: metrics-certificate
          secret:
            secretName: {{ quote . }}
            items:
              - { key: tls.crt, path: tls.crt }
              - { key: tls.key, path: tls.key }
      {{- end }}
