import { isDeleting, type Pod } from '@tutti/kube';
import { isPodFinished } from './pod-state.ts';

/** Versions of pods whose earlier version showed that their deletion came before their end. */
const stoppedEarlier = new WeakSet<Pod>();

/**
 * Call it for every update. A kubelet ends with a second delete, which moves `deletionTimestamp` to that
 * moment, so the last version of a pod that it stopped looks like one that ended by itself.
 */
export function notePodUpdate(previous: Pod, current: Pod): void {
  if (wasPodStopped(previous)) stoppedEarlier.add(current);
}

/** Whether it was deleted before it had ended by itself. */
export function wasPodStopped(pod: Pod): boolean {
  return isDeleting(pod) && (stoppedEarlier.has(pod) || !endedBeforeDeletion(pod));
}

/**
 * A kubelet gives each pod that it stops a last phase, by how the containers took the signal. That says
 * nothing of the work.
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
