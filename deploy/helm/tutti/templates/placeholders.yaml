{{- /* Pods that do nothing but ask a node autoscaler for the nodes that a gang lacks. */}}
{{- $template := include "tutti.placeholderTemplate" . }}
{{- if $template }}
{{- $name := printf "%s.%s.placeholders" .Release.Namespace .Release.Name }}
{{- /* A class's name may not start with "system-", as a namespace's may. */}}
{{- $class := print "tutti." $name }}
{{- $image := .Values.placeholderImage | default "registry.k8s.io/pause:3.10" }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ quote $class }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
description: For Tutti's placeholder pods, which give way to other pods.
# The lowest for which Cluster Autoscaler adds a node.
value: -10
preemptionPolicy: Never
---
# It owns the placeholders, which therefore go when it does.
apiVersion: v1
kind: PodTemplate
metadata: {{- include "tutti.metadata" (dict "root" . "name" $template) | nindent 2 }}
template:
  {{- /* Another name, so that the Service, the disruption budget and the network policy do not select these pods. */}}
  {{- $labels := dict "app.kubernetes.io/name" "tutti-placeholder" "sidecar.istio.io/inject" "false" }}
  {{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "true" "linkerd.io/inject" "disabled" }}
  metadata: {{- include "tutti.marks" (dict "root" . "ownLabels" $labels "annotations" $annotations) | nindent 4 }}
  spec:
    priorityClassName: {{ quote $class }}
    automountServiceAccountToken: false
    enableServiceLinks: false
    terminationGracePeriodSeconds: 0
    {{- /* The image names a user. OpenShift refuses a pod that names one outside its namespace's range. */}}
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
    containers:
      - name: pause
        image: {{ quote $image }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]

{{- $read := dict "apiGroups" (list "") "resources" (list "podtemplates") "resourceNames" (list $template) "verbs" (list "get") }}
{{- $pods := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get" "create" "delete") }}
{{- include "tutti.grant" (dict "root" . "name" "placeholders" "namespace" .Release.Namespace "rules" (list $read $pods)) }}

{{- /*
Whoever may create any pod here can read this namespace's Secrets and act as its service accounts, which may be other
releases'. So the policy keeps each right that the manager has only for placeholders to placeholders.
*/}}
{{- $namespaces := include "tutti.namespaces" . | fromYamlArray }}
{{- $createsPods := false }}
{{- range include "tutti.controllers" . | fromYaml }}
  {{- $createsPods = or $createsPods .createsPods }}
{{- end }}
{{- $isServed := or (not $namespaces) (has .Release.Namespace $namespaces) }}
{{- if not (and $isServed $createsPods) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  {{- include "tutti.marks" (dict "root" .) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote .Release.Namespace }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: {{ ternary "[CREATE]" "[CREATE, DELETE]" $isServed }}
        resources: [pods]
  matchConditions:
    - name: is-manager
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - name: spec
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object).spec"
  validations:
    - expression: variables.spec.?priorityClassName.orValue('') == '{{ $class }}'
      message: In its own namespace, the manager may create and delete only its placeholders
      reason: Forbidden
    - expression: >-
        request.operation == 'DELETE' ||
        !variables.spec.?automountServiceAccountToken.orValue(true) &&
        variables.spec.?serviceAccountName.orValue('default') == 'default' &&
        !has(variables.spec.volumes) && !has(variables.spec.initContainers) && !has(variables.spec.resourceClaims) &&
        !has(variables.spec.nodeName) && !has(variables.spec.hostNetwork) &&
        !has(variables.spec.hostPID) && !has(variables.spec.hostIPC) &&
        variables.spec.?securityContext.?runAsNonRoot.orValue(false) &&
        variables.spec.containers.all(c,
        c.image == {{ toJson $image }} &&
        !has(c.command) && !has(c.args) && !has(c.envFrom) && !has(c.lifecycle) &&
        !has(c.livenessProbe) && !has(c.readinessProbe) && !has(c.startupProbe) &&
        (!has(c.env) || c.env.all(e, !has(e.valueFrom) || !has(e.valueFrom.secretKeyRef))) &&
        !c.?securityContext.?allowPrivilegeEscalation.orValue(true) && !has(c.securityContext.capabilities.add))
      message: >-
        A placeholder runs the chart's placeholderImage and nothing else, with no token, volume or privilege.
        If a webhook changes pods or their images, have it leave out those with the label tutti.operator/placeholder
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
{{- end }}
