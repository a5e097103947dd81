import type { Pod } from '@tutti/kube';
import { API_ROUTE, withApiRoute } from '../../scheduler-api/routes.ts';
import type { Scheduler, Template } from '../model.ts';

/** On a pod whose route Tutti added, and may therefore take away. The value is the template's revision. */
export const ROUTE_ADDED_KEY = 'tutti.operator/api-route-added';

/** Only Dask's own images are tagged with Dask's version. */
const DASK_RELEASE = /(?:^|\/)(?:daskdev|dask)\/dask(?:-notebook)?:(\d+)\.(\d+)\.(\d+)/;
const FIRST_WITH_API = [2022, 5, 1];

export function isKnownToLackApi(image: string): boolean {
  const version = DASK_RELEASE.exec(image)?.slice(1).map(Number) ?? [];
  const difference = version.map((part, index) => part - (FIRST_WITH_API[index] ?? 0)).find(Boolean);
  return difference !== undefined && difference < 0;
}

/** The pod to try first. */
export function withApi({ addApiRoute, container }: Scheduler, { pod, revision }: Template): Template['pod'] {
  const dask = pod.spec.containers.find(({ name }) => name === container);
  if (!addApiRoute || !dask || isKnownToLackApi(dask.image ?? '')) return pod;
  const completed = {
    // Puts the end of a crash's log into the pod's status, where `crashedOnApiRoute` finds it.
    terminationMessagePolicy: 'FallbackToLogsOnError',
    ...dask,
    env: withApiRoute(dask.env ?? []),
  };
  return {
    metadata: { ...pod.metadata, annotations: { ...pod.metadata.annotations, [ROUTE_ADDED_KEY]: revision } },
    spec: { ...pod.spec, containers: pod.spec.containers.map((each) => (each === dask ? completed : each)) },
  };
}

/** Whether a scheduler of this revision exited because its image lacks the module that Tutti listed. */
export function crashedOnApiRoute(pod: Pod, container: string, revision: string): boolean {
  if (pod.metadata.annotations?.[ROUTE_ADDED_KEY] !== revision) return false;
  const { state, lastState } = pod.status?.containerStatuses?.find(({ name }) => name === container) ?? {};
  const message = (state?.terminated ?? lastState?.terminated)?.message ?? '';
  return message.includes(`No module named '${API_ROUTE}'`);
}
