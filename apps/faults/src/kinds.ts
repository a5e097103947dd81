import {
  Deployments,
  type KubeObject,
  NetworkPolicies,
  Nodes,
  type Pod,
  Pods,
  type Resource,
  RoleBindings,
  Roles,
  ServiceAccounts,
  Services,
  StatefulSets,
} from '@tutti/kube';
import { type AnyObject, namedKind } from '@tutti/testing';

export type { AnyObject };
export type Kind = Resource<AnyObject>;

export const OfficialClusters = namedKind('kubernetes.dask.org/v1', 'DaskCluster');
export const DaskJobs = namedKind('kubernetes.dask.org/v1', 'DaskJob');
export const CharmClusters = namedKind('dask.charmtx.com/v1alpha1', 'Cluster');
export const DominoClusters = namedKind('distributed-compute.dominodatalab.com/v1alpha1', 'DaskCluster');
export const PodGroups = namedKind('scheduling.x-k8s.io/v1alpha1', 'PodGroup');
export const PriorityClasses: Kind = {
  ...namedKind('scheduling.k8s.io/v1', 'PriorityClass', false),
  plural: 'priorityclasses',
};
export const DSWorkers = namedKind('ds.apache.dolphinscheduler.dev/v1alpha1', 'DSWorker');
export const Operations = namedKind('operator.kubeadm.x-k8s.io/v1alpha1', 'Operation', false);
export const TaskGroups = namedKind('operator.kubeadm.x-k8s.io/v1alpha1', 'RuntimeTaskGroup', false);
export const Tasks = namedKind('operator.kubeadm.x-k8s.io/v1alpha1', 'RuntimeTask', false);

export const CUSTOM_KINDS: readonly Kind[] = [
  OfficialClusters,
  namedKind('kubernetes.dask.org/v1', 'DaskWorkerGroup'),
  DaskJobs,
  CharmClusters,
  DominoClusters,
  PodGroups,
  DSWorkers,
  Operations,
  TaskGroups,
  Tasks,
];

/** Every kind that a scenario, or the manager on its behalf, makes. */
export const KINDS: readonly Kind[] = [
  ...CUSTOM_KINDS,
  ...[Pods, Nodes, Services, Deployments, StatefulSets, NetworkPolicies],
  ...[ServiceAccounts, Roles, RoleBindings],
];

export function kindOf({ apiVersion, kind }: KubeObject): Kind {
  const found = KINDS.find((each) => each.kind === kind && apiVersion.startsWith(each.group));
  if (!found) throw new Error(`The harness does not follow ${kind} in ${apiVersion}`);
  return found;
}

export function isPod(object: AnyObject): object is Pod {
  return object.kind === 'Pod';
}

export function isLive({ metadata, status }: Pod): boolean {
  return !metadata.deletionTimestamp && !['Succeeded', 'Failed'].includes(status?.phase ?? '');
}

/** Room is kept for it, though it is still held. */
export function isReserved(pod: Pod): boolean {
  return isGated(pod) && Boolean(pod.status?.nominatedNodeName);
}

export function isGated({ spec }: Pod): boolean {
  return (spec.schedulingGates ?? []).length > 0;
}
