{{- /* Another name, so that the Service, the Deployment and the disruption budget do not select this pod. */}}
{{- $own := dict "app.kubernetes.io/name" "tutti-test" }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" -}}
apiVersion: v1
kind: Pod
metadata: {{- include "tutti.metadata" (dict "root" . "name" (printf "%s-test" .Release.Name) "ownLabels" $own "annotations" $hook) | nindent 2 }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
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
      env:
        - name: METRICS_URL
          value: http://{{ include "tutti.serviceName" . }}.{{ .Release.Namespace }}.svc:8080/metrics
        - name: LEASE
          value: {{ quote .Release.Name }}
        - name: TIMEOUT_SECONDS
          value: '60'
      command:
        - node
        - --input-type=module
        - --eval
        - |
          import { get } from 'node:http';
          import { text } from 'node:stream/consumers';
          import { setTimeout as sleep } from 'node:timers/promises';

          const { METRICS_URL, LEASE, TIMEOUT_SECONDS } = process.env;
          const leading = `leader_election_master_status{name="${LEASE}"} 1`;
          const deadline = performance.now() + TIMEOUT_SECONDS * 1000;
          let problem;
          do {
            try {
              // A new connection each time, so that the Service comes round to every replica.
              const options = { agent: false, signal: AbortSignal.timeout(5000) };
              const response = await new Promise((resolve, reject) => get(METRICS_URL, options, resolve).on('error', reject));
              if ((await text(response)).split('\n').includes(leading)) {
                console.log(`${METRICS_URL} answers, and a replica holds the lease ${LEASE}.`);
                process.exit(0);
              }
              problem = `answers with ${response.statusCode}, but no replica holds the lease ${LEASE}`;
            } catch (error) {
              problem = `does not answer: ${error.message}`;
            }
            await sleep(250);
          } while (performance.now() < deadline);
          console.error(`${METRICS_URL} ${problem}.`);
          process.exit(1);
