import { formatTime, keyOf, type KubeClient, type ObjectKey, type Pod, Pods } from '@tutti/kube';
import { findCondition } from '@tutti/runtime';

const DISRUPTION_TARGET = 'DisruptionTarget';
/** The scheduler's own reason, since that is what it and other controllers look for. */
const REASON = 'PreemptionByScheduler';

/** Whether Tutti or the scheduler has chosen the pod as a victim. Its deletion may be yet to come. */
export function isPreempted({ status }: Pod): boolean {
  const condition = findCondition(status?.conditions, DISRUPTION_TARGET);
  return condition?.status === 'True' && condition.reason === REASON;
}

/** Gives a victim the condition that the scheduler would, and returns the pod as stored. */
export function markPreempted(client: KubeClient, pod: Pod, preemptor: ObjectKey): Promise<Pod> {
  const mark = {
    type: DISRUPTION_TARGET,
    status: 'True',
    reason: REASON,
    message: `tutti: preempting to accommodate the gang ${keyOf(preemptor)}, which has a higher priority`,
    lastTransitionTime: formatTime(new Date()),
  };
  const others = (pod.status?.conditions ?? []).filter(({ type }) => type !== DISRUPTION_TARGET);
  // The patch replaces the list, so the version keeps it from undoing a kubelet's write.
  const patch = {
    metadata: { resourceVersion: pod.metadata.resourceVersion },
    status: { conditions: [...others, mark] },
  };
  return client.patch(Pods, pod.metadata, patch, 'status');
}
