{{- /*
The Job controller makes pods sooner than the manager can suspend a Job with the label tutti.operator/gang. These
policies close that window. If one cannot be evaluated the request goes through, and the manager suspends the Job.
*/}}
{{- define "tutti.jobPolicyNamespaces" }}
{{- with include "tutti.namespaces" . | fromYamlArray }}
    namespaceSelector:
      matchExpressions:
        - { key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }} }
{{- end }}
{{- end }}

{{- define "tutti.jobAsksForGang" }}
    - name: asks-for-a-gang
      expression: >-
        object.metadata.?labels[?'tutti.operator/gang'].orValue('') in ['true', 'resume'] ||
        object.spec.template.?metadata.?labels[?'tutti.operator/gang'].orValue('') in ['true', 'resume']
{{- end }}

{{- define "tutti.jobPodHasGate" }}
    - name: has-no-node
      expression: "!has(object.spec.nodeName) || object.spec.nodeName == ''"
  validations:
    - expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'tutti.operator/gang')
      message: >-
        The Job has the label tutti.operator/gang, and its pods wait until Tutti has made it a gang. That takes a
        moment. If it lasts, see the Job's other Events, check that Tutti runs, or {{ . }}.
      reason: Forbidden
{{- end }}

{{- if and .Values.gangPolicy.jobs .Values.controllers.podgroup.enabled .Values.controllers.podgroup.admission }}
{{- $asksForGang := `{ key: tutti.operator/gang, operator: In, values: ["true", resume] }` }}
{{- $name := printf "%s.%s.gang-job-template" .Release.Namespace .Release.Name | quote }}
# Refuses the pods of a labelled template until it has the gate. The Job controller tries again, and counts no failure.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{- include "tutti.jobPolicyNamespaces" . }}
    objectSelector:
      matchExpressions:
        - {{ $asksForGang }}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE] }
  matchConditions:
    # Tutti prepares no other workload, and no Job that another controller manages.
    - name: made-by-the-job-controller
      expression: "'batch.kubernetes.io/job-tracking' in object.metadata.?finalizers.orValue([])"
    {{- include "tutti.jobPodHasGate" "create the Job again without the label" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
{{- $name = printf "%s.%s.gang-job-pods" .Release.Namespace .Release.Name | quote }}
# The same for a label on the Job itself. The API server reads the Job from a cache, so a first pod can slip through.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Ignore
  # A pod has only the labels of its Job's template, so the Job itself is the parameter.
  paramKind: { apiVersion: batch/v1, kind: Job }
  matchConstraints:
    {{- include "tutti.jobPolicyNamespaces" . }}
    objectSelector:
      matchExpressions:
        - { key: batch.kubernetes.io/controller-uid, operator: Exists }
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE] }
  matchConditions:
    - name: belongs-to-the-job
      expression: object.metadata.labels['batch.kubernetes.io/controller-uid'] == params.metadata.uid
    {{- include "tutti.jobPodHasGate" "remove the label" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  # Only the Jobs of the pod's namespace that still wait for the manager, which are mostly none.
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions:
        - {{ $asksForGang }}
        - { key: tutti.operator/gang-state, operator: NotIn, values: [prepared, skipped] }
---
{{- $name = printf "%s.%s.gang-job-resume" .Release.Namespace .Release.Name | quote }}
# Kueue and JobSet resume at once a Job that should be running, which would leave no time to change its template.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{- include "tutti.jobPolicyNamespaces" . }}
    resourceRules:
      - { apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [UPDATE] }
  matchConditions:
    {{- include "tutti.jobAsksForGang" . }}
    - name: resumes
      expression: oldObject.spec.?suspend.orValue(false) && !object.spec.?suspend.orValue(false)
  validations:
    - expression: object.metadata.?annotations[?'tutti.operator/suspended-for'].orValue('') != 'gang'
      message: >-
        Tutti has suspended this Job for a moment to make it a gang, and will resume it. To resume it yourself,
        remove the annotation tutti.operator/suspended-for.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- with $version := include "tutti.mutatingPolicyVersion" . }}
---
{{- $name = printf "%s.%s.gang-job" $.Release.Namespace $.Release.Name | quote }}
# Prepares the template as the Job is created, so that it needs no suspension.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" $) | nindent 2 }}
spec:
  failurePolicy: Ignore
  # A webhook that runs later may be what adds the label.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    {{- include "tutti.jobPolicyNamespaces" $ }}
    resourceRules:
      - { apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE] }
  matchConditions:
    {{- include "tutti.jobAsksForGang" . }}
    - name: runs-here
      expression: object.spec.?managedBy.orValue('kubernetes.io/job-controller') == 'kubernetes.io/job-controller'
    - name: has-no-node
      expression: object.spec.template.spec.?nodeName.orValue('') == ''
  variables:
    - name: labels
      expression: object.spec.template.?metadata.?labels.orValue({})
    - name: gates
      expression: object.spec.template.spec.?schedulingGates.orValue([]).map(gate, gate.name)
    # A generated name is not known yet, and a long one needs a digest. The manager names the group of such a Job.
    - name: takesGroup
      expression: >-
        size(object.metadata.?name.orValue('')) > 0 && size(object.metadata.name) <= 59 &&
        ['scheduling.x-k8s.io/pod-group', 'pod-group.scheduling.sigs.k8s.io'].all(label,
        variables.labels[?label].orValue('') == '')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          'tutti.operator/gang' in variables.gates ? [] : size(variables.gates) > 0 ?
          [JSONPatch{op: 'add', path: '/spec/template/spec/schedulingGates/-', value: {'name': 'tutti.operator/gang'}}] :
          [JSONPatch{op: 'add', path: '/spec/template/spec/schedulingGates', value: [{'name': 'tutti.operator/gang'}]}]
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.takesGroup ? [] : size(variables.labels) > 0 ?
          [JSONPatch{op: 'add', path: '/spec/template/metadata/labels/scheduling.x-k8s.io~1pod-group',
          value: 'job-' + object.metadata.name}] :
          [JSONPatch{op: 'add', path: '/spec/template/metadata/labels',
          value: {'scheduling.x-k8s.io/pod-group': 'job-' + object.metadata.name}}]
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "tutti.marks" (dict "root" $) | nindent 2 }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- end }}
