import type { Pod } from '@tutti/kube';

export function priorityOf({ spec }: Pod): number {
  return spec.priority ?? 0;
}

/** The strongest of these pods may preempt what is below this. -Infinity if all have `preemptionPolicy: Never`. */
export function preemptingPriorityOf(pods: readonly Pod[]): number {
  return pods.reduce(
    (highest, pod) => (pod.spec.preemptionPolicy === 'Never' ? highest : Math.max(highest, priorityOf(pod))),
    -Infinity,
  );
}
