import type { Deployment, Draft, Pod } from '@tutti/kube';
import { type Template, templateOf } from '../src/server/revision.ts';
import { WORKER } from '../src/server/servers.ts';
import { memberLabels } from '../src/pod-set/membership.ts';
import { memberPods } from '../src/pod-set/pod.ts';
import { DSWorkers } from '../src/api/kinds.ts';
import type { WorkerSpec } from '../src/api/schemas.ts';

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

export function workerTemplate(fields: object = {}, name = 'w'): Template {
  return templateOf(WORKER, name, specOf(fields));
}

export function workerPod(template: Template, name: string, ownerName = 'w'): Draft<Pod> {
  return memberPods(template, memberLabels(WORKER, ownerName))(name);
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

/** A Deployment's spec as the upstream operator makes it for a stored DSApi or DSAlert. */
export function upstreamDeployment(app: string, { deployment, ...fields }): Deployment['spec'] {
  const { containers, tolerations, serviceAccountName } = upstreamPod(
    app,
    '',
    specOf({ ...fields, pod: deployment }),
  ).spec;
  const { name, image, env } = containers[0];
  const ours = app === 'ds-alert' ? env?.slice(1) : env;
  return {
    replicas: fields.replicas,
    selector: { matchLabels: { app } },
    template: {
      metadata: { labels: { app } },
      spec: { serviceAccountName, tolerations, containers: [{ name, image, env: ours }] },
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
    status: {
      phase: 'Running',
      conditions: [{ type: 'Ready', status: 'True' }],
      containerStatuses: [
        {
          name: 'w',
          image: '',
          imageID: '',
          ready: true,
          started: true,
          restartCount: 0,
          state: { running: {} },
        },
      ],
      ...status,
    },
  };
}

/** Pod settings with much that can be written another way. */
export const AS_WRITTEN = {
  resources: { limits: { cpu: '1000m', memory: '1024Mi' }, requests: {} },
  envs: [
    { name: 'TOKEN', value: 'token-Xy7' },
    { name: 'EMPTY', value: '' },
    { name: 'CPUS', valueFrom: { resourceFieldRef: { resource: 'limits.cpu', divisor: '1000m' } } },
  ],
  initContainers: [
    {
      name: 'plugins',
      image: 'tools',
      command: ['fetch', 'token-Xy7'],
      args: [],
      ports: [{ containerPort: 80, protocol: 'TCP' }],
      resources: { requests: { cpu: '0.1' } },
    },
  ],
  volumes: [{ name: 'scratch', emptyDir: { sizeLimit: '2048Mi' } }],
};

/** The same settings. */
export const RESPELT = {
  resources: { limits: { cpu: 1, memory: '1Gi' } },
  envs: [
    { name: 'TOKEN', value: 'token-Xy7' },
    { name: 'EMPTY' },
    { name: 'CPUS', valueFrom: { resourceFieldRef: { resource: 'limits.cpu', divisor: '1' } } },
  ],
  initContainers: [
    {
      name: 'plugins',
      image: 'tools',
      command: ['fetch', 'token-Xy7'],
      env: [],
      ports: [{ containerPort: 80 }],
      resources: { requests: { cpu: '100m' }, limits: {} },
    },
  ],
  volumes: [{ name: 'scratch', emptyDir: { sizeLimit: '2Gi' } }],
  tolerations: [],
};
