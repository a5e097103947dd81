{{- if .Values.gangPolicy.namespaces }}
{{- if not (and .Values.controllers.podgroup.enabled .Values.controllers.podgroup.admission) }}
  {{- fail "gangPolicy.namespaces needs controllers.podgroup.enabled and controllers.podgroup.admission: nothing else removes the gate" }}
{{- end }}
{{- $managed := include "tutti.namespaces" . | fromYamlArray }}
{{- $chosen := list }}
{{- range .Values.gangPolicy.namespaces }}
  {{- $name := include "tutti.text" . }}
  {{- if and $managed (not (has $name $managed)) }}
    {{- fail (printf "gangPolicy.namespaces: %s is not in namespaces, so nothing would remove the gate there" $name) }}
  {{- end }}
  {{- $chosen = append $chosen $name }}
{{- end }}
{{- $version := include "tutti.mutatingPolicyVersion" . }}
{{- if not $version }}
  {{- fail "gangPolicy.namespaces: this cluster serves no MutatingAdmissionPolicy. Put the gate in your pod templates instead; see docs/controllers/gangs.md. With helm template, pass --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
{{- $name := printf "%s.%s.gang" .Release.Namespace .Release.Name | quote }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Fail
  # A webhook that runs later may be what adds the label.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: In, values: {{ uniq $chosen | toJson }} }
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE] }
  matchConditions:
    - name: names-a-group
      expression: >-
        has(object.metadata.labels) &&
        ['scheduling.x-k8s.io/pod-group', 'pod-group.scheduling.sigs.k8s.io'].exists(label,
        label in object.metadata.labels && object.metadata.labels[label] != '')
    # The API server refuses a gate on a pod that names its node.
    - name: has-no-node
      expression: "!has(object.spec.nodeName) || object.spec.nodeName == ''"
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: 'tutti.operator/gang'}]}}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  policyName: {{ $name }}
{{- end }}
