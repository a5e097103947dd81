import type { Pod } from '@tutti/kube';
import { findCondition, isPodLive, soonest } from '@tutti/runtime';
import { isPreempted } from '../preemption/mark.ts';
import { type GroupState, liveOf, workloadOf } from './gang.ts';
import { isGated } from './gate.ts';
import type { Circumstances } from './step.ts';

/** Far longer than a preemptor takes from marking its victims to deleting them. */
const ABANDONED_MS = 15_000;

/**
 * The rest of a gang whose preemption was begun and not finished, as when the preemptor was deleted while no manager
 * ran. Every victim is marked before any is deleted, so a workload with an unmarked member has lost none.
 */
export function abandonedVictims(
  state: GroupState,
  { now, leadingSince }: Circumstances,
): { remove: Pod[]; requeueAfterMs?: number } {
  const marked = state.pods.filter((pod) => isPodLive(pod) && isPreempted(pod));
  if (marked.length === 0) return { remove: [] };
  const spared = new Set(
    liveOf(state)
      .filter((pod) => !isGated(pod))
      .map(workloadOf),
  );
  const victims = marked.filter((pod) => !spared.has(workloadOf(pod)));
  const leftMs = ({ status }: Pod): number => {
    const since = findCondition(status?.conditions, 'DisruptionTarget')?.lastTransitionTime;
    return Math.max(Date.parse(since ?? '') || 0, leadingSince) + ABANDONED_MS - now;
  };
  return {
    remove: victims.filter((pod) => leftMs(pod) <= 0),
    requeueAfterMs: soonest(victims.map(leftMs).filter((ms) => ms > 0)),
  };
}
