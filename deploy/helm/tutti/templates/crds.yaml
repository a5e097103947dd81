{{- /* Templates and not the crds/ folder, which Helm neither switches nor upgrades. */}}
{{- $names := include "tutti.crdNames" . | fromYamlArray }}

{{- /* Helm deletes what leaves a release unless the live object says to keep it, and `kubectl replace` erases that. */}}
{{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name }}
{{- range get (($deployment.metadata).annotations | default dict) "tutti.operator/crds" | splitList "," | compact }}
  {{- if not (has . $names) }}
    {{- $live := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" . }}
    {{- if and $live (ne (get ($live.metadata.annotations | default dict) "helm.sh/resource-policy") "keep") }}
      {{- fail (printf `The CRD %s is leaving this release, and Helm would delete it with its objects and workloads.
To keep it, run this and try again:
  kubectl annotate --overwrite crd %s helm.sh/resource-policy=keep` . .) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $path, $file := .Files.Glob "generated/*/crds/*.yaml" }}
  {{- if has (base $path | trimSuffix ".yaml") $names }}
    {{- $crd := toString $file | fromYaml }}
    {{- /* Deleting a CRD deletes every object of its kind, and their workloads. */}}
    {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
    {{- $annotations := merge $keep (include "tutti.owner" $ | fromYaml) ($crd.metadata.annotations | default dict) }}
    {{- $marks := include "tutti.marks" (dict "root" $ "annotations" $annotations) | fromYaml }}
    {{- $_ := set $crd "metadata" (merge $marks $crd.metadata) }}
---
{{ toYaml $crd }}
  {{- end }}
{{- end }}
