import {
  type Container,
  type EnvVar,
  isDeleting,
  type KubeObject,
  type Pod,
  type PodSpec,
  type ServicePort,
} from '@tutti/kube';
import { byName, childMetadata, Problem, readSpec } from '@tutti/runtime';
import {
  type Adaptive,
  COMM_PORT,
  DASHBOARD_PORT,
  DASK_DEFAULT_PORTS,
  type DaskCluster,
  type Scheduler,
  type WorkerGroup,
} from '../../engine/model.ts';
import { commandLineOf, daskCommand, podField, withVariables } from '../../engine/pods.ts';
import { revisionsOf } from '../../engine/revisions.ts';
import { withApi } from '../../engine/scheduler/api-route.ts';
import { CLUSTER_NAME, GROUP_NAME } from '../fields.ts';
import {
  type ClusterSpec,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
  type WorkerSpec,
} from './kinds.ts';
import { GROUP_LABEL, labelsOf, podMetadata } from './metadata.ts';
import { withStartupProbe } from './startup-probe.ts';

const DEFAULT_PORTS: ServicePort[] = [
  { name: COMM_PORT, port: DASK_DEFAULT_PORTS.comm },
  { name: DASHBOARD_PORT, port: DASK_DEFAULT_PORTS.dashboard },
];

export function readCluster(cluster: OfficialCluster): ClusterSpec | Problem {
  return CLUSTER_NAME.check(cluster) ?? readSpec(OfficialClusters, cluster);
}

export function readGroup(group: Group): WorkerSpec | Problem {
  const spec = GROUP_NAME.check(group) ?? readSpec(WorkerGroups, group);
  return spec instanceof Problem ? spec : spec.worker;
}

export function defaultGroupOf({ metadata }: { metadata: { name: string } }): string {
  return `${metadata.name}-default`;
}

/** `cluster` may be the job that it is named after. */
export function schedulerNameOf({ metadata }: { metadata: { name: string } }): string {
  return `${metadata.name}-scheduler`;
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
    diagnose: droppedCommand,
  };
}

function schedulerOf(cluster: OfficialCluster, { scheduler }: ClusterSpec): Scheduler {
  const { metadata, spec, service, httpApi, forceEvictionAfterSeconds } = scheduler;
  const labels = labelsOf(cluster.metadata.name, 'scheduler');
  const inherited = childMetadata(cluster, metadata);
  const container = daskContainer(spec, 'scheduler')?.name ?? '';
  const ports = service.ports?.length ? service.ports : DEFAULT_PORTS;
  return {
    name: schedulerNameOf(cluster),
    host: hostOf(cluster),
    labels,
    metadata: inherited,
    container,
    service: {
      ...service,
      selector: { ...service.selector, ...labels },
      ports,
    },
    portNames: { comm: COMM_PORT, dashboard: DASHBOARD_PORT },
    template: {
      pod: {
        metadata: podMetadata(inherited, labels),
        spec: withStartupProbe(httpApi ? withApi(spec, container) : spec, container, ports),
      },
      ...revisionsOf({ spec }, metadata?.annotations, { metadata, spec, httpApi: httpApi ?? true }),
    },
    httpApi,
    forceEvictionAfterSeconds,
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
  const own = childMetadata(group, metadata);
  const inherited = { ...own, labels: { ...childMetadata(cluster).labels, ...own.labels } };
  const scheme = schemeOf(clusterSpec);
  return {
    ownerKind: WorkerGroups,
    owner: group,
    name: `${group.metadata.name}-worker`,
    labels,
    metadata: inherited,
    container: daskContainer(spec, 'worker')?.name ?? '',
    replicas: isDeleting(group) ? 0 : replicas,
    template: (port) => ({
      pod: {
        metadata: podMetadata(inherited, labels),
        spec: withEnv(spec, [
          podField('DASK_WORKER_NAME', 'metadata.name'),
          addressVariable(cluster, clusterSpec, port),
        ]),
      },
      ...revisionsOf({ spec, port, scheme }, metadata?.annotations, { metadata, spec, port, scheme }),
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

export function withEnv(spec: PodSpec, ours: readonly EnvVar[]): PodSpec {
  const containers = spec.containers.map((each) => ({ ...each, env: withVariables(each.env, ours) }));
  return { ...spec, containers };
}

/** The pod's search path completes it, whatever the cluster's domain. */
function hostOf(cluster: KubeObject): string {
  return `${schedulerNameOf(cluster)}.${cluster.metadata.namespace ?? ''}.svc`;
}

function commPortOf({ scheduler }: ClusterSpec): number {
  return scheduler.service.ports?.find(({ name }) => name === COMM_PORT)?.port ?? DASK_DEFAULT_PORTS.comm;
}

function schemeOf({ scheduler }: ClusterSpec): string {
  const line = commandLineOf(daskContainer(scheduler.spec, 'scheduler'));
  return /--protocol[= ]+([a-z]+)/.exec(line)?.[1] ?? (line.includes('--tls-cert') ? 'tls' : 'tcp');
}

/** This API prescribes no name for it. */
export function daskContainer({ containers }: PodSpec, role: 'scheduler' | 'worker'): Container | undefined {
  return (
    containers.find(({ name }) => name === role) ??
    containers.find((each) => daskCommand(role).test(commandLineOf(each))) ??
    containers[0]
  );
}

/** What a shell, or an entry point such as tini, exits with when it cannot find a command. */
const COMMAND_NOT_FOUND = 127;

/** Explains the first of these pods that fails because its image has no `dask-scheduler` or `dask-worker`. */
export function droppedCommand(pods: readonly Pod[], container: string): Problem | undefined {
  for (const pod of [...pods].sort(byName)) {
    const spec = pod.spec.containers.find(({ name }) => name === container);
    const role = /(?:^|[\s/])dask-(scheduler|worker)(?:\s|$)/.exec(commandLineOf(spec))?.[1];
    const status = pod.status?.containerStatuses?.find(({ name }) => name === container);
    if (!role || !status || status.ready) continue;
    const exit = status.state?.terminated ?? status.lastState?.terminated;
    const told = `${status.state?.waiting?.message ?? ''} ${exit?.message ?? ''}`;
    const isNamed = new RegExp(`dask-${role}\\W.*(not found|no such file)`, 'i').test(told);
    if (!isNamed && exit?.exitCode !== COMMAND_NOT_FOUND) continue;
    return new Problem(
      'CommandNotFound',
      `Pod ${pod.metadata.name} cannot run dask-${role}, which Dask dropped in 2026.6.0. Write the two ` +
        `arguments "dask" and "${role}" in its place, or use an older image`,
    );
  }
  return undefined;
}
