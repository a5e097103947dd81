// Jobs, ReplicaSets and StatefulSets, as far as they tell which members will come.
import type { Deployment, Job, KubeObject, Labels, PodSpec, ReplicaSet, StatefulSet } from '@tutti/kube';
import { controllerOf, findCondition } from '@tutti/runtime';
import { podsDueOf } from '../jobs.ts';
import { type Refusal, refusalOf } from './refusals.ts';

const REVISION = 'deployment.kubernetes.io/revision';

export interface Workload {
  kind: 'Job' | 'ReplicaSet' | 'StatefulSet';
  name: string;
  uid: string;
  /** What its user wrote, such as `Deployment web`. */
  title: string;
  createdAt: number;
  /** Its template's. */
  labels: Labels;
  template?: PodSpec;
  /** How many pods it would have at once, with nothing in its way. */
  size: number;
  /** How many members it tries to have now. */
  wants: number;
  /** An operator made it, and may make more. */
  hasParent: boolean;
  refusal?: Refusal;
  isSuspended?: boolean;
  /** It makes a pod only once the one before is ready. */
  isOrdered?: boolean;
  /** Present while it replaces its pods. */
  rollout?: DeploymentRollout | StatefulSetRollout;
}

export interface DeploymentRollout {
  of: 'Deployment';
  /** This ReplicaSet has an earlier template. */
  isOutdated: boolean;
  /** How many new pods it makes before one of them is ready. */
  step: number;
}

export interface StatefulSetRollout {
  of: 'StatefulSet';
  revision: string;
  /** Pods with a lower ordinal are meant to keep their template. */
  partition: number;
  /** How many pods it has, in any group. */
  pods: number;
}

function identityOf(
  kind: Workload['kind'],
  object: KubeObject,
  top: KubeObject = object,
): Pick<Workload, 'kind' | 'name' | 'uid' | 'title' | 'createdAt' | 'hasParent'> {
  const { name, uid, creationTimestamp } = object.metadata;
  const parent = controllerOf(top);
  return {
    kind,
    name,
    uid,
    title: `${top === object ? kind : 'Deployment'} ${top.metadata.name}`,
    createdAt: Date.parse(creationTimestamp),
    hasParent: parent !== undefined && parent.kind !== 'CronJob',
  };
}

/** The cache has no pod spec of a Job. */
export function jobWorkload(job: Job, template?: PodSpec): Workload {
  const suspend = job.spec?.suspend ?? false;
  const size = podsDueOf(job, 0);
  return {
    ...identityOf('Job', job),
    labels: job.spec?.template.metadata?.labels ?? {},
    template,
    size,
    wants: suspend ? 0 : size,
    isSuspended: suspend,
  };
}

export function replicaSetWorkload(set: ReplicaSet, deployment?: Deployment): Workload {
  const wants = set.spec?.replicas ?? 1;
  const failure = findCondition(set.status?.conditions, 'ReplicaFailure');
  const rollout = deployment && rolloutOf(set, deployment);
  return {
    ...identityOf('ReplicaSet', set, deployment),
    labels: set.spec?.template?.metadata?.labels ?? {},
    template: set.spec?.template?.spec,
    size: rollout && !rollout.isOutdated ? (deployment.spec?.replicas ?? 1) : wants,
    wants,
    refusal: failure?.reason === 'FailedCreate' ? refusalOf(failure.message ?? '') : undefined,
    rollout,
  };
}

function rolloutOf(set: ReplicaSet, { metadata, spec, status }: Deployment): DeploymentRollout | undefined {
  const hasOldPods = (status?.replicas ?? 0) > (status?.updatedReplicas ?? 0);
  if (!hasOldPods || !spec?.strategy?.rollingUpdate) return undefined;
  const { maxSurge = 0, maxUnavailable = 0 } = spec.strategy.rollingUpdate;
  const scaled = (value: number | string): number =>
    typeof value === 'number' ? value : (parseInt(value) * (spec.replicas ?? 1)) / 100;
  return {
    of: 'Deployment',
    isOutdated: set.metadata.annotations?.[REVISION] !== metadata.annotations?.[REVISION],
    step: Math.max(Math.ceil(scaled(maxSurge)) + Math.floor(scaled(maxUnavailable)), 1),
  };
}

export function statefulSetWorkload(set: StatefulSet): Workload {
  const { spec, status } = set;
  const size = spec?.replicas ?? 1;
  const isRolling = (status?.updatedReplicas ?? 0) < (status?.replicas ?? 0);
  return {
    ...identityOf('StatefulSet', set),
    labels: spec?.template.metadata?.labels ?? {},
    template: spec?.template.spec,
    size,
    wants: size,
    isOrdered: spec?.podManagementPolicy !== 'Parallel',
    rollout: isRolling
      ? {
          of: 'StatefulSet',
          revision: status?.updateRevision ?? '',
          partition: (spec?.updateStrategy?.rollingUpdate?.partition ?? 0) + (spec?.ordinals?.start ?? 0),
          pods: status?.replicas ?? 0,
        }
      : undefined,
  };
}
