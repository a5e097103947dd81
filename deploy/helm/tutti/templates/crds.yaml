{{- /* Templates and not the crds/ folder, which Helm neither switches nor upgrades. */}}
{{- if .Values.crds.install }}
{{- range $name, $_ := include "tutti.controllers" . | fromYaml }}
{{- range $_, $file := $.Files.Glob (printf "generated/%s/crds/*.yaml" $name) }}
{{- $crd := toString $file | fromYaml }}
{{- /* Deleting a CRD deletes every object of its kind, and their workloads. */}}
{{- $_ := set $crd.metadata "annotations" (merge (dict "helm.sh/resource-policy" "keep") ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
