{{- if .Values.agent.enabled }}
{{- /* A policy's name may have no colon. A namespace's has no dot, so two releases still differ. */}}
{{- $name := printf "%s.%s.agent" .Release.Namespace .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # More than RBAC grants, in case somebody binds the account to a wider role.
    resourceRules:
      - apiGroups: [operator.kubeadm.x-k8s.io]
        apiVersions: ['*']
        operations: ['*']
        resources: ['*/*']
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ include "tutti.agentNamespace" . }}:tutti-agent'
  variables:
    - name: isReport
      expression: >-
        request.operation == 'UPDATE' && request.resource.resource == 'runtimetasks' &&
        has(request.subResource) && request.subResource == 'status'
    - name: nodes
      expression: >-
        has(request.userInfo.extra) && 'authentication.kubernetes.io/node-name' in request.userInfo.extra
        ? request.userInfo.extra['authentication.kubernetes.io/node-name'] : []
    - name: before
      expression: "has(oldObject.status) ? dyn(oldObject.status) : dyn({})"
    - name: after
      expression: "has(object.status) ? dyn(object.status) : dyn({})"
  validations:
    - expression: variables.isReport
      message: The agent may only update the status of a RuntimeTask
      reason: Forbidden
    - expression: size(variables.nodes) == 1
      message: The agent's token names no node. It must be bound to a pod on a node
      reason: Forbidden
    - expression: >-
        !variables.isReport ||
        has(oldObject.spec) && has(oldObject.spec.nodeName) && oldObject.spec.nodeName in variables.nodes
      message: The agent may only report on its own node's tasks
      reason: Forbidden
    # An update of the status cannot touch the spec or the metadata.
    - expression: >-
        !variables.isReport ||
        variables.before.all(key, key == 'report' || key in variables.after) &&
        variables.after.all(key, key == 'report' ||
        key in variables.before && variables.after[key] == variables.before[key])
      message: The agent may change nothing but status.report
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
