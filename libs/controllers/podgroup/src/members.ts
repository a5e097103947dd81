import { isDeepStrictEqual } from 'node:util';
import { isDeleting, type ObjectKey, type Pod } from '@tutti/kube';
import { type Cache, type Index, podProblem } from '@tutti/runtime';
import { groupId, indexByGroup, type PodGroupApi } from './apis.ts';

export type MemberState = 'pending' | 'running' | 'succeeded' | 'failed';

/** All that a group's status takes from a pod. */
export interface Member {
  name: string;
  state: MemberState;
  /** Always false in an API that does not report it. */
  bound: boolean;
  /** In the form of `occupiedBy`; empty for a pod without owners. */
  owners: string;
  /** Why it failed, or does not start. */
  problem?: { reason: string; message: string };
}

const STATES: Record<string, MemberState> = { Running: 'running', Succeeded: 'succeeded', Failed: 'failed' };

/** The group that a pod's label names. That need not be a valid name, so it is only looked up in a cache. */
export function groupKeyOf(api: PodGroupApi, { metadata }: Pod): ObjectKey | undefined {
  const name = metadata.labels?.[api.label];
  return name ? { namespace: metadata.namespace, name } : undefined;
}

const byGroup: Index<Pod> = indexByGroup(groupKeyOf);

/** The pods that name the group, in any state. */
export function membersIn(pods: Cache<Pod>, api: PodGroupApi, group: ObjectKey): Pod[] {
  return pods.lookup(byGroup, groupId(api, group));
}

/** Undefined for a pod that is being deleted: the phase that it gets then says only how it took the signal. */
export function memberOf(api: PodGroupApi, pod: Pod): Member | undefined {
  if (isDeleting(pod)) return undefined;
  const { name, namespace = '', ownerReferences = [] } = pod.metadata;
  const state = STATES[pod.status?.phase ?? ''] ?? 'pending';
  const problem = state === 'pending' || state === 'failed' ? podProblem(pod) : undefined;
  return {
    name,
    state,
    bound: api.reportsBinding && Boolean(pod.spec.nodeName),
    owners: ownerReferences
      .map((owner) => `${namespace}/${owner.name}`)
      .sort()
      .join(','),
    problem: problem && { reason: problem.reason, message: problem.message },
  };
}

/** Whether an update of a pod can change any group's status. */
export function affectsStatus(api: PodGroupApi, previous: Pod, current: Pod): boolean {
  return (
    groupKeyOf(api, previous)?.name !== groupKeyOf(api, current)?.name ||
    !isDeepStrictEqual(memberOf(api, previous), memberOf(api, current))
  );
}
