{{/* The name of the placeholders' PodTemplate. Empty if this release makes no placeholders. */}}
{{- define "tutti.placeholderTemplate" -}}
{{- $podgroup := (include "tutti.controllers" . | fromYaml).podgroup | default dict }}
{{- $mode := ($podgroup.chosen).scaleUp | default "auto" }}
{{- if and (has "roomCheck" ($podgroup.features | default list)) (has $mode (list "auto" "placeholders")) }}
  {{- .Release.Name }}-placeholder
{{- end }}
{{- end }}
