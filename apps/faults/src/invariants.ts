import { type Deployment, Deployments, isDeleting } from '@tutti/kube';
import { isGated, isLive, isReserved, kindOf } from './kinds.ts';
import type { Plot } from './plot.ts';

export type Invariant =
  | 'surplus pod'
  | 'leaked pod'
  | 'foreign object touched'
  | 'stuck finalizer'
  | 'gang half released'
  | 'stale reservation'
  | 'evicted twice'
  | 'command run twice'
  | 'write by a deposed leader'
  | 'result lost'
  | 'task restarted'
  | 'no backoff'
  | 'cause not stated'
  | 'end state';

export interface Violation {
  invariant: Invariant;
  detail: string;
}

/** A Deployment counts by its replicas, since Kubernetes creates its pods and may briefly have one too many. */
export function surplusPod({ objects, pods }: Plot, maxPods: number): Violation | undefined {
  for (const { metadata, spec } of objects.filter((each) => kindOf(each) === Deployments) as Deployment[]) {
    if ((spec?.replicas ?? 1) > maxPods)
      return {
        invariant: 'surplus pod',
        detail: `Deployment ${metadata.name} asks for over ${maxPods} pods`,
      };
  }
  const owners = pods
    .filter(isLive)
    .flatMap(({ metadata }) => metadata.ownerReferences ?? [])
    .filter(({ kind }) => kind !== 'ReplicaSet');
  for (const { uid, kind, name } of owners) {
    const count = owners.filter((owner) => owner.uid === uid).length;
    if (count > maxPods)
      return { invariant: 'surplus pod', detail: `${kind} ${name} has ${count} live pods, above ${maxPods}` };
  }
  return undefined;
}

/** A restore of etcd brings back pods that were evicted, so it says nothing after one. */
export function evictedTwice({ podsDeleted, wasRestored }: Plot): Violation | undefined {
  const twice = podsDeleted.find((name, index) => podsDeleted.indexOf(name) < index);
  return twice === undefined || wasRestored
    ? undefined
    : { invariant: 'evicted twice', detail: `the manager has deleted ${twice} twice` };
}

/** These are passing states of any correct run, and violations only in one that has come to a halt. */
export function whyHalted({ objects, pods }: Plot): Invariant {
  if (objects.some((object) => isDeleting(object) && object.metadata.finalizers?.length))
    return 'stuck finalizer';
  const gangs = (gated: boolean): string[] =>
    pods
      .filter((pod) => isGated(pod) === gated)
      .flatMap(({ metadata }) => metadata.labels?.['scheduling.x-k8s.io/pod-group'] ?? []);
  if (gangs(true).some((gang) => gangs(false).includes(gang))) return 'gang half released';
  if (pods.some(isReserved)) return 'stale reservation';
  return pods.length > 0 && pods.length === objects.length ? 'leaked pod' : 'end state';
}
