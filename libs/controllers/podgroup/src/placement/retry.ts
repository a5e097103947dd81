// A member that a spread constraint has refused may fit once others are bound. kube-scheduler 1.30 does not try it
// again then, but only after five minutes, or when the pod itself changes. So Tutti changes an annotation on it.
import { isNotFound, type KubeClient, type Pod, Pods } from '@tutti/kube';
import { inParallel } from '@tutti/runtime';
import { pendingPodOf } from '../cluster/occupant.ts';
import { rulesOf } from './pod-rules.ts';

/** How many members were bound when Tutti last asked for another try. One try for each count is enough. */
export const RETRY_ANNOTATION = 'tutti.operator/bound-members';

export interface Retry {
  pods: readonly Pod[];
  bound: number;
}

/** Of a gang's live members, those to try again. None while the scheduler has yet to try one, to spare writes. */
export function retryOf(members: readonly Pod[]): Retry | undefined {
  const bound = members.filter(({ spec }) => spec.nodeName).length;
  const pending = members.filter((pod) => pendingPodOf(pod));
  if (bound === 0 || pending.some((pod) => !pendingPodOf(pod)?.isTried)) return undefined;
  const pods = pending.filter(
    (pod) => rulesOf(pod).spread.length > 0 && pod.metadata.annotations?.[RETRY_ANNOTATION] !== String(bound),
  );
  return pods.length > 0 ? { pods, bound } : undefined;
}

export async function askForRetry(client: KubeClient, { pods, bound }: Retry): Promise<void> {
  await inParallel(pods, async ({ metadata }) => {
    const annotations = { [RETRY_ANNOTATION]: String(bound) };
    await client
      .patch(Pods, metadata, { metadata: { resourceVersion: metadata.resourceVersion, annotations } })
      .catch((error: unknown) => {
        if (!isNotFound(error)) throw error;
      });
  });
}
