import type { Draft, Pod } from '@tutti/kube';
import { DSWorkers, type WorkerSpec } from '../src/worker/kind.ts';

export const PASSWORD = 'hunter2-Zq8';
export const DATASOURCE = {
  drive_name: 'org.postgresql.Driver',
  url: 'jdbc:postgresql://postgres:5432/ds',
  username: 'scheduler',
  password: PASSWORD,
};

export function specOf(fields: object = {}): WorkerSpec {
  return DSWorkers.spec.parse({ version: '3.2.2', datasource: DATASOURCE, ...fields });
}

/** A pod laid out as the upstream operator makes it for this spec. */
export function upstreamPod(workerName: string, suffix: string, spec: WorkerSpec): Draft<Pod> {
  const name = `${workerName}-pod${suffix}`;
  const { labels, nodeSelector, affinity, tolerations, resources, envs = [] } = spec.pod ?? {};
  const source = (claimName: string | undefined): object =>
    claimName ? { persistentVolumeClaim: { claimName } } : { emptyDir: {} };
  return {
    metadata: {
      name,
      labels: { ...labels, app: 'ds-worker', 'ds-version': spec.version, 'service-name': 'ds-service' },
    },
    spec: {
      hostname: name,
      subdomain: 'ds-service',
      serviceAccountName: 'ds-service-account',
      nodeSelector,
      affinity,
      tolerations,
      containers: [
        {
          name: workerName,
          image: `${spec.repository}:${spec.version}`,
          command: ['/bin/sh', '-c', './bin/start.sh'],
          resources,
          env: [
            { name: 'REGISTRY_ZOOKEEPER_CONNECT_STRING', value: spec.zookeeper_connect },
            { name: 'SPRING_DATASOURCE_DRIVER_CLASS_NAME', value: spec.datasource.drive_name },
            { name: 'SPRING_DATASOURCE_URL', value: spec.datasource.url },
            { name: 'SPRING_DATASOURCE_USERNAME', value: spec.datasource.username },
            { name: 'SPRING_DATASOURCE_PASSWORD', value: spec.datasource.password },
            ...envs,
          ],
          volumeMounts: [
            { name: 'ds-log', mountPath: '/opt/dolphinscheduler/logs', subPath: name },
            { name: 'ds-soft', mountPath: '/opt/soft', readOnly: true },
          ],
        },
      ],
      volumes: [
        { name: 'ds-log', ...source(spec.log_pvc_name) },
        { name: 'ds-soft', ...source(spec.lib_pvc_name) },
      ],
    },
  };
}

/** A draft as the API server would return it: running and ready, unless `status` says otherwise. */
export function stored(draft: Draft<Pod>, metadata: object = {}, status: Pod['status'] = {}): Pod {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      ...draft.metadata,
      uid: draft.metadata.name,
      resourceVersion: '1',
      creationTimestamp: '2025-01-01T00:00:00Z',
      ...metadata,
    },
    spec: draft.spec,
    status: { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }], ...status },
  };
}

/** The task gauges of a 3.2 worker. */
export function gaugePage(running: number, waiting = 0): string {
  return [
    '# TYPE ds_worker_active_execute_thread gauge',
    `ds_worker_active_execute_thread{application="worker-server",} ${running}.0`,
    `ds_worker_execute_queue_size{application="worker-server",} ${waiting}.0`,
    '',
  ].join('\n');
}
