{{- /* Another name, so that the Service, the Deployment and the disruption budget do not select this pod. */}}
{{- $own := dict "app.kubernetes.io/name" "tutti-test" }}
{{- $secure := .Values.metrics.secure }}
{{- $certificateSecret := include "tutti.certificateSecret" . }}
{{- $hasCa := and $certificateSecret $secure.caKey }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" -}}
apiVersion: v1
kind: Pod
metadata: {{- include "tutti.metadata" (dict "root" . "name" (printf "%s-test" .Release.Name) "ownLabels" $own "annotations" $hook) | nindent 2 }}
spec:
  restartPolicy: Never
  {{- if $secure.enabled }}
  serviceAccountName: {{ printf "%s-helm-test" .Release.Name | quote }}
  {{- end }}
  automountServiceAccountToken: {{ $secure.enabled }}
  {{- if $hasCa }}
  volumes:
    - name: ca
      secret:
        secretName: {{ quote $certificateSecret }}
        items:
          - { key: {{ quote $secure.caKey }}, path: ca.crt }
  {{- end }}
  {{- include "tutti.podSettings" . | nindent 2 }}
  {{- with (.Values.affinity).nodeAffinity }}
  affinity:
    nodeAffinity: {{- toYaml . | nindent 6 }}
  {{- end }}
  containers:
    - name: test
      {{- include "tutti.containerSettings" . | nindent 6 }}
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { cpu: 500m, memory: 128Mi }
      {{- if $hasCa }}
      volumeMounts:
        - { name: ca, mountPath: /etc/tutti/metrics-ca, readOnly: true }
      {{- end }}
      env:
        - name: METRICS_URL
          value: {{ include "tutti.metricsUrl" . }}
        {{- if $secure.enabled }}
        - name: TOKEN_FILE
          value: /var/run/secrets/kubernetes.io/serviceaccount/token
        {{- end }}
        {{- if $certificateSecret }}
        - name: SERVER_NAME
          value: {{ include "tutti.metricsServerName" . | quote }}
        {{- end }}
        {{- if $hasCa }}
        - name: CA_FILE
          value: /etc/tutti/metrics-ca/ca.crt
        {{- end }}
        - name: LEASE
          value: {{ quote .Release.Name }}
        - name: TIMEOUT_SECONDS
          value: '60'
      command:
        - node
        - --input-type=module
        - --eval
        - |
          import { readFileSync } from 'node:fs';
          import { text } from 'node:stream/consumers';
          import { setTimeout as sleep } from 'node:timers/promises';

          const { METRICS_URL, LEASE, TIMEOUT_SECONDS, TOKEN_FILE, SERVER_NAME, CA_FILE } = process.env;
          const { get } = await import(TOKEN_FILE ? 'node:https' : 'node:http');
          const secure = TOKEN_FILE && {
            headers: { authorization: `Bearer ${readFileSync(TOKEN_FILE, 'utf8')}` },
            // Without a server name the certificate is self-signed.
            rejectUnauthorized: Boolean(SERVER_NAME),
            servername: SERVER_NAME,
            ca: CA_FILE && readFileSync(CA_FILE),
          };
          const leading = `leader_election_master_status{name="${LEASE}"} 1`;
          const deadline = performance.now() + TIMEOUT_SECONDS * 1000;
          let problem;
          do {
            try {
              // A new connection each time, so that the Service comes round to every replica.
              const options = { ...secure, agent: false, signal: AbortSignal.timeout(5000) };
              const response = await new Promise((resolve, reject) => get(METRICS_URL, options, resolve).on('error', reject));
              const body = await text(response);
              if (body.split('\n').includes(leading)) {
                console.log(`${METRICS_URL} answers, and a replica holds the lease ${LEASE}.`);
                process.exit(0);
              }
              const cause = response.statusCode === 200 ? `but no replica holds the lease ${LEASE}` : `and says: ${body.trim()}`;
              problem = `answers with ${response.statusCode}, ${cause}`;
            } catch (error) {
              problem = `does not answer: ${error.message}`;
            }
            await sleep(250);
          } while (performance.now() < deadline);
          console.error(`${METRICS_URL} ${problem}.`);
          process.exit(1);
