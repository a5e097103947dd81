import { isDeepStrictEqual } from 'node:util';
import { isDeleting, type ObjectKey, type Pod } from '@tutti/kube';
import { isPodFinished, podProblem } from '@tutti/runtime';
import type { PodGroupApi } from './apis.ts';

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

/** Versions of pods whose earlier version showed that their deletion came before their end. */
const stoppedEarlier = new WeakSet<Pod>();

/** The group that a pod's label names. That need not be a valid name, so it is only looked up in a cache. */
export function groupKeyOf(api: PodGroupApi, { metadata }: Pod): ObjectKey | undefined {
  const name = metadata.labels?.[api.label];
  return name ? { namespace: metadata.namespace, name } : undefined;
}

/** Undefined for a pod that no longer counts. */
export function memberOf(api: PodGroupApi, pod: Pod): Member | undefined {
  if (isStopped(pod)) return undefined;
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

/**
 * Call it for every update. A kubelet ends with a second delete, which moves `deletionTimestamp` to that
 * moment, so the last version of a pod that it stopped looks like one that ended by itself.
 */
export function noteUpdate(previous: Pod, current: Pod): void {
  if (isStopped(previous)) stoppedEarlier.add(current);
}

function isStopped(pod: Pod): boolean {
  return isDeleting(pod) && (stoppedEarlier.has(pod) || !endedBeforeDeletion(pod));
}

/** Whether an update of a pod can change any group's status. */
export function affectsStatus(api: PodGroupApi, previous: Pod, current: Pod): boolean {
  return (
    groupKeyOf(api, previous)?.name !== groupKeyOf(api, current)?.name ||
    !isDeepStrictEqual(memberOf(api, previous), memberOf(api, current))
  );
}

/**
 * A kubelet gives each pod that it stops a last phase, by how the containers took the signal. That says
 * nothing of the work, and must not end the group.
 */
function endedBeforeDeletion(pod: Pod): boolean {
  if (!isPodFinished(pod)) return false;
  const { initContainerStatuses = [], containerStatuses = [] } = pod.status ?? {};
  // Containers that never started have no exit, and init containers end early in any pod.
  const failedInit = initContainerStatuses.filter(({ state }) => state?.terminated?.exitCode);
  const exits = [...failedInit, ...containerStatuses].flatMap(({ state }) =>
    state?.running ? Infinity : state?.terminated?.finishedAt ? Date.parse(state.terminated.finishedAt) : [],
  );
  if (exits.length === 0) return pod.status?.phase === 'Succeeded';
  const { deletionTimestamp = '', deletionGracePeriodSeconds = 0 } = pod.metadata;
  return Math.max(...exits) < Date.parse(deletionTimestamp) - deletionGracePeriodSeconds * 1000;
}
