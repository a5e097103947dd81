// The state Placing: the gates go, and the scheduler has until the timeout to bind a quorum.
import type { Pod } from '@tutti/kube';
import { findCondition, isPodLive, podProblem } from '@tutti/runtime';
import { hasAffinityTo } from '../placement/pod-affinity.ts';
import { retryOf } from '../placement/retry.ts';
import { type Gang, gangOf, type GroupState, isBound, isWhole } from './gang.ts';
import { hasOnlyOurGate, isGated } from './gate.ts';
import { type AdmissionRecord, isMember, placedRecord, unplanned } from './record.ts';
import { rollbackOf, whileRollingBack } from './rollback.ts';
import { type Circumstances, type Step, stillAdmitted } from './step.ts';
import { timeoutSecondsOf, turnsLeftMs, waitLeftMs } from './timeout.ts';

/** How many members have had nodes at once. One that ended before the last was bound may have left it its room. */
function placedOf({ record, pods }: GroupState, { live }: Gang): number {
  const ended = pods.filter((pod) => !isPodLive(pod) && isMember(record, pod));
  const bound = [...live, ...ended].filter(isBound);
  const lastBoundAt = bound.reduce((last, pod) => Math.max(last, boundAt(pod)), 0);
  return bound.filter((pod) => isPodLive(pod) || endedAt(pod) > lastBoundAt).length;
}

function boundAt({ status }: Pod): number {
  return Date.parse(findCondition(status?.conditions, 'PodScheduled')?.lastTransitionTime ?? '') || 0;
}

/** Infinity if nothing tells, and 0 for a pod that its node has rejected. */
function endedAt({ status }: Pod): number {
  const times = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])].flatMap(
    ({ state }) => Date.parse(state?.terminated?.finishedAt ?? '') || [],
  );
  if (status?.phase !== 'Failed') return Infinity;
  return times.length > 0 ? Math.max(...times) : status.reason ? 0 : Infinity;
}

/** The members that the release can count on. */
function presentOf({ record }: GroupState, { live }: Gang): Pod[] {
  return live.filter((pod) => !isGated(pod) || isMember(record, pod));
}

export function afterPlacing(state: GroupState): AdmissionRecord | undefined {
  const { record } = state;
  if (record.state !== 'Placing') return undefined;
  const { members: _members, quorum = 1, ...rest } = record;
  const gang = gangOf(state, record.workloads ?? []);
  // A member that has failed may have left its node to its own replacement, so none may be left without one.
  const wasWhole = placedOf(state, gang) >= quorum && presentOf(state, gang).every(isBound);
  if (isWhole(gang) || wasWhole) return placedRecord(record, gang.workloads);
  // Its members have gone before any was released, or all at once, as when their Job is suspended.
  const isOver = gang.live.every(isGated) && presentOf(state, gang).length < quorum;
  return isOver ? { ...rest, state: 'Queued' } : undefined;
}

export function whilePlacing(state: GroupState, circumstances: Circumstances): Step {
  const { record } = state;
  const gang = gangOf(state, record.workloads ?? []);
  const quorum = record.quorum ?? gang.quorum;
  const requeueAfterMs = waitLeftMs(state, circumstances, record.time);
  if (!requeueAfterMs) {
    const why = gang.live.map(podProblem).find((problem) => problem?.reason === 'Unschedulable')?.message;
    const seconds = timeoutSecondsOf(state, circumstances);
    const count = `${gang.live.filter(isBound).length} of ${quorum} placed ${seconds} s after their release (scheduleTimeoutSeconds)`;
    const cause = why ? `${count}. ${why}` : count;
    return whileRollingBack({ ...state, record: rollbackOf(state, gang, cause, circumstances.now) });
  }

  const gated = gang.live.filter(hasOnlyOurGate);
  const turnsMs = gated.length > 0 ? turnsLeftMs(state, circumstances) : undefined;
  // Members with no planned node step in for those that have gone, or are slow to be placed.
  const replacements = !turnsMs || presentOf(state, gang).length < quorum ? gated : [];
  const members = { ...unplanned(replacements), ...record.members };
  const next = { ...record, members };
  const planned = Object.entries(members).filter(([, node]) => node);
  const unsettled = gang.live.filter(
    (pod) => isMember(next, pod) && !isBound(pod) && podProblem(pod)?.reason !== 'Unschedulable',
  );
  return {
    record: next,
    condition: stillAdmitted(state, circumstances),
    nominations: new Map(planned),
    release: (turnsMs ? firstOf(unsettled) : unsettled).filter(isGated),
    inTurns: turnsMs !== undefined,
    retry: retryOf(gang.live),
    requeueAfterMs: turnsMs ?? requeueAfterMs,
  };
}

/**
 * The scheduler refuses a pod whose affinity is to one that has no node yet, and drops its nomination. So such a
 * member goes once the other is bound or refused. Where all wait for each other, all go.
 */
function firstOf(unsettled: readonly Pod[]): readonly Pod[] {
  const follows = (pod: Pod): boolean =>
    pod.spec.affinity?.podAffinity !== undefined &&
    !hasAffinityTo(pod, pod) &&
    unsettled.some((other) => hasAffinityTo(pod, other));
  const first = unsettled.filter((pod) => !follows(pod));
  return first.length > 0 ? first : unsettled;
}
