{{- /* Templates and not the crds/ folder, which Helm neither switches nor upgrades. */}}
{{- if .Values.crds.install }}
{{- $enabled := list }}
{{- range include "tutti.controllers" . | fromYaml }}
  {{- $enabled = concat $enabled .kinds }}
{{- end }}
{{- /* Helm would add these itself. With them in the output of `helm template`, applying it hands a CRD over. */}}
{{- $owner := dict "meta.helm.sh/release-name" .Release.Name "meta.helm.sh/release-namespace" .Release.Namespace }}
{{- $foreign := list }}
{{- range $file := .Files.Glob "generated/*/crds/*.yaml" }}
  {{- $crd := toString $file | fromYaml }}
  {{- $isEnabled := has $crd.metadata.name $enabled }}
  {{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
  {{- $liveOwner := pick (($live.metadata).annotations | default dict) "meta.helm.sh/release-name" "meta.helm.sh/release-namespace" }}
  {{- $isOurs := deepEqual $liveOwner $owner }}
  {{- if and $isEnabled $live (not $isOurs) }}
    {{- $by := "" }}
    {{- with get $liveOwner "meta.helm.sh/release-name" }}
      {{- $by = printf " (of the release %s in %s)" . (get $liveOwner "meta.helm.sh/release-namespace") }}
    {{- end }}
    {{- $foreign = append $foreign (print $crd.metadata.name $by) }}
  {{- end }}
  {{- /* Once installed, a CRD stays in the release: Helm 3 cannot roll back to a revision that has it from one that has not. */}}
  {{- if or $isEnabled $isOurs }}
    {{- /* Deleting a CRD deletes every object of its kind, and their workloads. */}}
    {{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
    {{- $annotations := merge $keep $owner ($crd.metadata.annotations | default dict) }}
    {{- $marks := include "tutti.marks" (dict "root" $ "annotations" $annotations) | fromYaml }}
    {{- $_ := set $crd "metadata" (merge $marks $crd.metadata) }}
---
{{ toYaml $crd }}
  {{- end }}
{{- end }}
{{- if $foreign }}
  {{- fail (printf `These CRDs exist already and do not belong to this release: %s.
Do not delete them: that deletes their objects and the workloads.
If another release of Tutti, or something else, is to keep managing them, add --set crds.install=false.
To leave them to their operator for now, switch off their controller or API under controllers in the values.
To take them over, stop the operator that uses them, run this with the same chart and values, and try again:
  helm template %s CHART --namespace %s --show-only templates/crds.yaml | kubectl apply --server-side --force-conflicts --field-manager=helm -f -
See docs/migrate.md.` (join ", " $foreign) .Release.Name .Release.Namespace) }}
{{- end }}
{{- end }}
