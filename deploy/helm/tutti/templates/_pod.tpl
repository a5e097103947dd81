{{/* What the manager's pods and the test's share: where they run, and the restricted Pod Security level. */}}
{{- define "tutti.podSettings" -}}
# A Service called tutti would otherwise set TUTTI_* variables, which are the manager's flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ include "tutti.text" .name | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- include "tutti.textMap" (list .) | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "tutti.image" -}}
{{- $tag := include "tutti.text" .Values.image.tag | default .Chart.AppVersion -}}
image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "tutti.containerSettings" -}}
{{ include "tutti.image" . }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* A Kubernetes quantity as a plain number. */}}
{{- define "tutti.quantity" -}}
{{- $text := toString . }}
{{- $suffix := regexFind "[a-zA-Z]*$" $text }}
{{- $factors := dict "n" 1e-9 "u" 1e-6 "m" 1e-3 "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 }}
{{- $binary := 1 }}
{{- range list "Ki" "Mi" "Gi" "Ti" "Pi" "Ei" }}
  {{- $binary = mul $binary 1024 }}
  {{- $_ := set $factors . $binary }}
{{- end }}
{{- if not (and (hasKey $factors $suffix) (regexMatch "^\\+?(\\d+\\.?\\d*|\\.\\d+)([eE][-+]?\\d+|[a-zA-Z]*)$" $text)) }}
  {{- fail (printf "resources.limits.memory: %q is not a quantity, such as 512Mi" $text) }}
{{- end }}
{{- mulf (trimSuffix $suffix $text) (get $factors $suffix) }}
{{- end }}

{{/* A container's resources. The API server would read a null that Helm has left in as 0. */}}
{{- define "tutti.resources" -}}
{{- range $side, $amounts := . }}
{{ $side }}:
  {{- range $name, $amount := $amounts }}
  {{- if not (kindIs "invalid" $amount) }}
  {{ quote $name }}: {{ toJson $amount }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A list of variables, with each value as text. Read it with fromYamlArray. */}}
{{- define "tutti.variables" -}}
{{- $env := list }}
{{- range . }}
  {{- $variable := deepCopy . }}
  {{- if hasKey . "value" }}
    {{- $_ := set $variable "value" (include "tutti.text" .value) }}
  {{- end }}
  {{- $env = append $env $variable }}
{{- end }}
{{- toYaml $env }}
{{- end }}

{{/* The manager's variables. Read them with fromYamlArray. */}}
{{- define "tutti.env" -}}
{{- $env := include "tutti.variables" .Values.extraEnv | fromYamlArray }}
{{- $hasNodeOptions := false }}
{{- range $env }}
  {{- $hasNodeOptions = or $hasNodeOptions (eq .name "NODE_OPTIONS") }}
{{- end }}
{{- $limit := ((.Values.resources).limits).memory }}
{{- if and $limit (not $hasNodeOptions) }}
  {{- /* The other quarter is for young objects, buffers and Node itself. */}}
  {{- with divf (mulf (include "tutti.quantity" $limit) 0.75) 1048576 | int64 }}
    {{- $env = prepend $env (dict "name" "NODE_OPTIONS" "value" (printf "--max-old-space-size=%d" .)) }}
  {{- end }}
{{- end }}
{{- toYaml $env }}
{{- end }}
