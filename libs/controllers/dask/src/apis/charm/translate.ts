import type {
  Container,
  ContainerPort,
  EnvVar,
  Labels,
  PodTemplateSpec,
  Probe,
  ServiceSpec,
} from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import {
  COMM_PORT,
  DASHBOARD_PORT,
  DASK_DEFAULT_PORTS,
  type DaskCluster,
  type Template,
} from '../../engine/model.ts';
import { notIn, podField, withVariables } from '../../engine/pods.ts';
import { revisionsOf } from '../../engine/revisions.ts';
import { withApi } from '../../engine/scheduler/api-route.ts';
import { CLUSTER_NAME } from '../fields.ts';
import { type CharmCluster, CharmClusters, type CharmSpec } from './kind.ts';

export const CLUSTER_LABEL = 'dask.charmtx.com/cluster';
const ROLE_LABEL = 'dask.charmtx.com/role';

type Role = 'scheduler' | 'worker';

const PORTS = { scheduler: DASK_DEFAULT_PORTS, worker: { comm: 9000, dashboard: 9001 } };

export function schedulerNameOf({ metadata }: CharmCluster): string {
  return `${metadata.name}-scheduler`;
}

/** A Cluster in the engine's terms. */
export function translate(cluster: CharmCluster, spec: CharmSpec): DaskCluster | Problem {
  const { name, namespace = '' } = cluster.metadata;
  const schedulerName = schedulerNameOf(cluster);
  const misnamed = CLUSTER_NAME.check(cluster);
  if (misnamed) return misnamed;
  const host = `${schedulerName}.${namespace}.svc`;
  const owned = { ownerKind: CharmClusters, owner: cluster };
  const httpApi = spec.scheduler?.httpApi;
  return {
    ...owned,
    startAsGang: spec.startAsGang,
    scheduler: {
      name: schedulerName,
      host,
      labels: labelsOf(name, 'scheduler'),
      container: 'scheduler',
      service: serviceOf(name, spec.scheduler?.service),
      portNames: { comm: COMM_PORT, dashboard: DASHBOARD_PORT },
      template: schedulerTemplate(name, spec.scheduler?.template, httpApi),
      httpApi,
      forceEvictionAfterSeconds: spec.scheduler?.forceEvictionAfterSeconds,
    },
    workerGroups: [
      {
        ...owned,
        name: `${name}-worker`,
        labels: labelsOf(name, 'worker'),
        container: 'worker',
        replicas: spec.workers?.replicas ?? 0,
        template: (port) => workerTemplate(name, spec.workers?.template, host, port),
        forceRemovalAfterSeconds: spec.workers?.forceRemovalAfterSeconds,
        retireOnDrain: spec.workers?.retireOnDrain,
        adaptive: spec.workers?.adaptive,
        retiring: cluster.status?.workers?.retiring ?? [],
      },
    ],
  };
}

function labelsOf(name: string, role: Role): Labels {
  return { [CLUSTER_LABEL]: name, [ROLE_LABEL]: role };
}

function serviceOf(name: string, service: ServiceSpec = {}): ServiceSpec {
  const ports = portsOf('scheduler').map(({ name, containerPort: port, protocol }) => ({
    name,
    port,
    protocol,
    targetPort: name,
  }));
  return {
    ...service,
    selector: { ...service.selector, ...labelsOf(name, 'scheduler') },
    ports: [...(service.ports ?? []), ...notIn(service.ports, ports)],
  };
}

function schedulerTemplate(
  name: string,
  template: PodTemplateSpec | undefined,
  httpApi: boolean | undefined,
): Template | Problem {
  const pod = completed(name, 'scheduler', template, []);
  if (pod instanceof Problem) return pod;
  const released = httpApi === false ? { template, httpApi } : template;
  return {
    pod: httpApi ? { ...pod, spec: withApi(pod.spec, 'scheduler') } : pod,
    ...revisionsOf({ spec: template?.spec }, pod.metadata.annotations, released),
  };
}

function workerTemplate(
  name: string,
  template: PodTemplateSpec | undefined,
  host: string,
  port: number,
): Template | Problem {
  const ours: EnvVar[] = [
    { name: 'DASK_SCHEDULER_ADDRESS', value: `tcp://${host}:${port}` },
    podField('DASK_WORKER_NAME', 'metadata.name'),
    podField('DASK_WORKER_ADDRESS', 'status.podIP'),
    { name: 'DASK_WORKER_PORT', value: String(PORTS.worker.comm) },
    { name: 'DASK_DASHBOARD_PORT', value: String(PORTS.worker.dashboard) },
  ];
  const pod = completed(name, 'worker', template, ours);
  if (pod instanceof Problem) return pod;
  const inputs = { template: { spec: template?.spec }, port };
  return { pod, ...revisionsOf(inputs, pod.metadata.annotations, { template, port }) };
}

/** The user's template with the labels, ports, probes and environment that its role needs. */
function completed(
  name: string,
  role: Role,
  { metadata, spec }: PodTemplateSpec = {},
  variables: readonly EnvVar[],
): Template['pod'] | Problem {
  if (!spec?.containers.some((container) => container.name === role)) {
    const field = `spec.${role === 'worker' ? 'workers' : role}.template`;
    return new Problem('InvalidSpec', `${field} has no container named ${role}`, { terminal: true });
  }
  const complete = (container: Container): Container => ({
    ...container,
    ports: [...(container.ports ?? []), ...notIn(container.ports, portsOf(role))],
    env: withVariables(container.env, variables),
    readinessProbe: container.readinessProbe ?? healthProbe(5, 10),
    livenessProbe: container.livenessProbe ?? healthProbe(15, 20),
  });
  return {
    metadata: {
      labels: { ...metadata?.labels, ...labelsOf(name, role) },
      annotations: metadata?.annotations,
    },
    spec: {
      ...spec,
      containers: spec.containers.map((each) => (each.name === role ? complete(each) : each)),
    },
  };
}

function portsOf(role: Role): (ContainerPort & { name: string })[] {
  return [
    { name: COMM_PORT, containerPort: PORTS[role].comm, protocol: 'TCP' },
    { name: DASHBOARD_PORT, containerPort: PORTS[role].dashboard, protocol: 'TCP' },
  ];
}

function healthProbe(initialDelaySeconds: number, periodSeconds: number): Probe {
  return { httpGet: { path: '/health', port: DASHBOARD_PORT }, initialDelaySeconds, periodSeconds };
}
