import { compileSelector, type KubeObject, type Labels, type Pod } from '@tutti/kube';
import { isPodFinished } from '@tutti/runtime';

const LOST_AFTER_MS = 30_000;

/** Whether the container that runs Dask is up. Only then can it hold data. */
export function isRunning(pod: Pod, container: string): boolean {
  if (isPodFinished(pod)) return false;
  const state = pod.status?.containerStatuses?.find(({ name }) => name === container)?.state;
  return state ? state.running !== undefined : pod.status?.phase === 'Running';
}

/** A worker that exits with 0 is never restarted, though a sidecar or a second worker keeps its pod Running. */
export function hasWorkerExited(pod: Pod, container: string): boolean {
  const state = pod.status?.containerStatuses?.find(({ name }) => name === container)?.state;
  return state?.terminated?.exitCode === 0 && !isPodFinished(pod) && pod.spec.restartPolicy !== 'Always';
}

/** Until a deleted pod has been listed for so long that its node must be dead. NaN for any other pod. */
export function untilLost({ metadata }: Pod, now: number): number {
  return Date.parse(metadata.deletionTimestamp ?? '') + LOST_AFTER_MS - now;
}

export function hasLabels(labels: Labels): (object: KubeObject) => boolean {
  const selector = compileSelector({ matchLabels: labels });
  return ({ metadata }) => selector.matches(metadata.labels);
}
