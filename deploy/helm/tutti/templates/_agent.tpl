{{- define "tutti.agentNamespace" -}}
{{ include "tutti.text" .Values.agent.namespace }}
{{- end }}

{{/* The manager's flags for its agents. Read them with fromYamlArray. */}}
{{- define "tutti.agentFlags" -}}
{{- $flags := list }}
{{- if .Values.agent.enabled }}
  {{- $flags = append $flags (print "--agent-namespace=" (include "tutti.agentNamespace" .)) }}
  {{- $flags = append $flags (print "--agent-allowed-commands=" (uniq .Values.agent.allowedCommands | join ",")) }}
  {{- with .Values.agent.mirror }}
    {{- /* The kubelet would expand $(NAME). */}}
    {{- $flags = append $flags (print "--agent-mirror=" (replace "$" "$$" .)) }}
  {{- end }}
{{- end }}
{{- toYaml $flags }}
{{- end }}

{{/* Refuses settings with which the agent cannot work, or would open up a namespace that others use. */}}
{{- define "tutti.checkAgent" -}}
{{- $namespace := include "tutti.agentNamespace" . }}
{{- if not .Values.controllers.runtimetaskgroup.enabled }}
  {{- fail "agent.enabled needs controllers.runtimetaskgroup.enabled=true" }}
{{- end }}
{{- if or (has $namespace (list .Release.Namespace "default")) (hasPrefix "kube-" $namespace) }}
  {{- fail (printf "agent.namespace cannot be %s: the agent needs a namespace of its own, since whoever can create pods there is root on every node" $namespace) }}
{{- end }}
{{- end }}

{{/* Not empty if the object exists, and this release made it. */}}
{{- define "tutti.isOurs" -}}
{{- $liveOwner := pick ((.live.metadata).annotations | default dict) "meta.helm.sh/release-name" "meta.helm.sh/release-namespace" }}
{{- if deepEqual $liveOwner (include "tutti.owner" .root | fromYaml) }}true{{ end }}
{{- end }}
