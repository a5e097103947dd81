apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tutti.metadata" (dict "root" . "annotations" .Values.serviceAccount.annotations) | nindent 2 }}

{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $create := merge (dict "verbs" (list "create")) $leases }}
{{- $hold := merge (dict "verbs" (list "get" "list" "watch" "update") "resourceNames" (list .Release.Name)) $leases }}
{{- include "tutti.grant" (dict "root" . "name" "leader-election" "namespace" .Release.Namespace "rules" (list $create $hold)) }}

{{- range $name, $controller := include "tutti.controllers" . | fromYaml }}
  {{- if $.Values.namespaces }}
    {{- include "tutti.grant" (dict "root" $ "name" $name "rules" $controller.clusterRules) }}
    {{- range include "tutti.namespaces" $ | fromYamlArray }}
      {{- include "tutti.grant" (dict "root" $ "name" $name "namespace" . "rules" $controller.watchedNamespaceRules) }}
    {{- end }}
  {{- else }}
    {{- include "tutti.grant" (dict "root" $ "name" $name "rules" (concat $controller.clusterRules $controller.watchedNamespaceRules)) }}
  {{- end }}
  {{- range $namespace, $rules := $controller.fixedNamespaceRules }}
    {{- include "tutti.grant" (dict "root" $ "name" (printf "%s:%s" $name $namespace) "namespace" $namespace "rules" $rules) }}
  {{- end }}
{{- end }}
