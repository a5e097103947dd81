import {
  type Container,
  type EnvVar,
  isDeleting,
  type KubeObject,
  type PodSpec,
  type ServicePort,
} from '@tutti/kube';
import { Problem, readSpec } from '@tutti/runtime';
import {
  type Adaptive,
  COMM_PORT,
  DASHBOARD_PORT,
  type DaskCluster,
  type Scheduler,
  type WorkerGroup,
} from '../../engine/model.ts';
import { digestOf } from '../../engine/revision.ts';
import { CLUSTER_NAME, GROUP_NAME } from '../names.ts';
import {
  type ClusterSpec,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
  type WorkerSpec,
} from './kinds.ts';
import { GROUP_LABEL, inherit, labelsOf, podMetadata } from './metadata.ts';

const DEFAULT_COMM_PORT = 8786;
const DEFAULT_PORTS: ServicePort[] = [
  { name: COMM_PORT, port: DEFAULT_COMM_PORT },
  { name: DASHBOARD_PORT, port: 8787 },
];

export function readCluster(cluster: OfficialCluster): ClusterSpec | Problem {
  return CLUSTER_NAME.check(cluster) ?? readSpec(OfficialClusters, cluster);
}

export function readGroup(group: Group): WorkerSpec | Problem {
  const spec = GROUP_NAME.check(group) ?? readSpec(WorkerGroups, group);
  return spec instanceof Problem ? spec : spec.worker;
}

export function defaultGroupOf({ metadata }: KubeObject): string {
  return `${metadata.name}-default`;
}

/** A DaskCluster in the engine's terms. */
export function translate(
  cluster: OfficialCluster,
  spec: ClusterSpec,
  workerGroups: WorkerGroup[],
): DaskCluster {
  return {
    ownerKind: OfficialClusters,
    owner: cluster,
    scheduler: schedulerOf(cluster, spec),
    workerGroups,
    idleTimeoutSeconds: spec.idleTimeout,
    startAsGang: spec.startAsGang,
  };
}

function schedulerOf(cluster: OfficialCluster, { scheduler }: ClusterSpec): Scheduler {
  const { metadata, spec, service, httpApi = true } = scheduler;
  const labels = labelsOf(cluster.metadata.name, 'scheduler');
  const marks = inherit(cluster, metadata);
  return {
    name: `${cluster.metadata.name}-scheduler`,
    host: hostOf(cluster),
    labels,
    marks,
    container: daskContainer(spec, 'scheduler')?.name ?? '',
    service: {
      ...service,
      selector: { ...service.selector, ...labels },
      ports: service.ports?.length ? service.ports : DEFAULT_PORTS,
    },
    portNames: { comm: COMM_PORT, dashboard: DASHBOARD_PORT },
    template: {
      pod: { metadata: podMetadata(marks, labels), spec },
      revision: digestOf({ metadata, spec, httpApi }),
    },
    addApiRoute: httpApi,
  };
}

/** A group that is being deleted is one with no replicas. */
export function translateGroup(
  cluster: OfficialCluster,
  clusterSpec: ClusterSpec,
  group: Group,
  { replicas, metadata, spec, forceRemovalAfterSeconds, retireOnDrain }: WorkerSpec,
  adaptive?: Adaptive,
): WorkerGroup {
  const labels = { ...labelsOf(cluster.metadata.name, 'worker'), [GROUP_LABEL]: group.metadata.name };
  const own = inherit(group, metadata);
  const marks = { ...own, labels: { ...inherit(cluster).labels, ...own.labels } };
  return {
    ownerKind: WorkerGroups,
    owner: group,
    name: `${group.metadata.name}-worker`,
    labels,
    marks,
    container: daskContainer(spec, 'worker')?.name ?? '',
    replicas: isDeleting(group) ? 0 : replicas,
    template: (port) => ({
      pod: {
        metadata: podMetadata(marks, labels),
        spec: withEnv(spec, [
          { name: 'DASK_WORKER_NAME', valueFrom: { fieldRef: { fieldPath: 'metadata.name' } } },
          addressVariable(cluster, clusterSpec, port),
        ]),
      },
      revision: digestOf({ metadata, spec, port, scheme: schemeOf(clusterSpec) }),
    }),
    forceRemovalAfterSeconds,
    retireOnDrain,
    adaptive,
    retiring: group.status?.retiring ?? [],
  };
}

/** `cluster` may be the job that it is named after. */
export function addressVariable(cluster: KubeObject, spec: ClusterSpec, port = commPortOf(spec)): EnvVar {
  return { name: 'DASK_SCHEDULER_ADDRESS', value: `${schemeOf(spec)}://${hostOf(cluster)}:${port}` };
}

/** Ours come first, because $(NAME) expands only what is defined above it. A name of the user's wins. */
export function withEnv(spec: PodSpec, ours: readonly EnvVar[]): PodSpec {
  const containers = spec.containers.map(({ env = [], ...container }) => ({
    ...container,
    env: [...ours.filter(({ name }) => !env.some((users) => users.name === name)), ...env],
  }));
  return { ...spec, containers };
}

export function commandLineOf(container: Container | undefined): string {
  return [...(container?.command ?? []), ...(container?.args ?? [])].join(' ');
}

/** The pod's search path completes it, whatever the cluster's domain. */
function hostOf({ metadata: { name, namespace = '' } }: KubeObject): string {
  return `${name}-scheduler.${namespace}.svc`;
}

function commPortOf({ scheduler }: ClusterSpec): number {
  return scheduler.service.ports?.find(({ name }) => name === COMM_PORT)?.port ?? DEFAULT_COMM_PORT;
}

function schemeOf({ scheduler }: ClusterSpec): string {
  const line = commandLineOf(daskContainer(scheduler.spec, 'scheduler'));
  return /--protocol[= ]+([a-z]+)/.exec(line)?.[1] ?? (line.includes('--tls-cert') ? 'tls' : 'tcp');
}

/** This API prescribes no name for it. */
function daskContainer({ containers }: PodSpec, role: 'scheduler' | 'worker'): Container | undefined {
  const command = new RegExp(`dask[-_ ](cuda[-_ ])?${role}`);
  return (
    containers.find(({ name }) => name === role) ??
    containers.find((each) => command.test(commandLineOf(each))) ??
    containers[0]
  );
}
