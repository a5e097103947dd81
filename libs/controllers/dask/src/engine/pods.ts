import { compileSelector, type KubeObject, type Labels, type Pod } from '@tutti/kube';
import { isPodFinished } from '@tutti/runtime';

/** Whether the container that runs Dask is up. Only then can it hold data. */
export function isRunning(pod: Pod, container: string): boolean {
  if (isPodFinished(pod)) return false;
  const state = pod.status?.containerStatuses?.find(({ name }) => name === container)?.state;
  return state ? state.running !== undefined : pod.status?.phase === 'Running';
}

/** A worker that exits with 0 is never restarted, so its pod is over even while a sidecar keeps it Running. */
export function endedWithItsWorker(pod: Pod, container: string): Pod {
  const state = pod.status?.containerStatuses?.find(({ name }) => name === container)?.state;
  if (state?.terminated?.exitCode !== 0 || isPodFinished(pod) || pod.spec.restartPolicy === 'Always')
    return pod;
  return { ...pod, status: { ...pod.status, phase: 'Succeeded' } };
}

export function hasLabels(labels: Labels): (object: KubeObject) => boolean {
  const selector = compileSelector({ matchLabels: labels });
  return ({ metadata }) => selector.matches(metadata.labels);
}

export function byName(a: KubeObject, b: KubeObject): number {
  return a.metadata.name < b.metadata.name ? -1 : 1;
}
