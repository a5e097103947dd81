import type { Pod } from '@tutti/kube';
import { byName, isPodFinished, isPodLive, isPodReady } from '@tutti/runtime';
import { hasWorkerExited, isRunning } from '../pods.ts';
import { isClosing } from '../scheduler/activity.ts';
import { FIRST_BACKOFF_MS } from '../scheduler/session.ts';
import type { Candidate } from './choice.ts';
import type { GroupState } from './plan.ts';
import { activityOf } from './removal.ts';

/** Its worker has exited for good, and only a sidecar keeps the pod running. */
export function hasWorkerEnded(pod: Pod, { group, scheduler }: GroupState): boolean {
  return hasWorkerExited(pod, group.container) && !activityOf(pod, scheduler);
}

/** `since` is the time of its stored retirement. */
export function candidateOf(
  pod: Pod,
  state: GroupState,
  since: string | undefined,
  isRolling: boolean,
): Candidate {
  const { group, scheduler } = state;
  const { uid } = pod.metadata;
  // Another of its containers may run a worker too.
  const running = hasWorkerExited(pod, group.container) || isRunning(pod, group.container);
  const answer = scheduler.state === 'answering' ? scheduler : undefined;
  const activity = isPodFinished(pod) ? undefined : activityOf(pod, scheduler);
  // Without the scheduler's word, whatever runs may have joined.
  const joined = answer ? activity !== undefined : scheduler.state !== 'absent' && running;
  const wasCalled = answer?.calls.last?.pods.has(uid) === true;
  const isClosed = (since !== undefined || wasCalled) && closureOf(pod, state) === 'closed';
  const current = state.isCurrent(pod) && !state.isDisplaced(pod) && !hasWorkerEnded(pod, state) && !isClosed;
  const busy = activity?.isIdle === false;
  // A new pod must be Ready to take over. An old one that has joined holds data, and a busy one may just miss its probe.
  const isServing = !current || isPodReady(pod) || (busy && !isRolling);
  // An unmatched worker may be this pod's, so we cannot conclude that it has left.
  const hasLeft = !joined && (wasCalled || (since !== undefined && answer?.workers.unmatched === 0));
  return {
    ...{ pod, running, current, joined, busy, since },
    available: joined && isServing && !isClosed && !state.isDoomed?.(pod),
    departed: isClosed || hasLeft,
    pinned: activity?.neededFor !== undefined,
    rank: activity?.rank ?? 0,
  };
}

/** A worker also shows as closing while the scheduler finds out that it has to stay, and for a moment after. */
export function closureOf(pod: Pod, { scheduler, now }: GroupState): 'open' | 'undecided' | 'closed' {
  if (scheduler.state !== 'answering') return scheduler.state === 'unreachable' ? 'undecided' : 'open';
  const { running, last } = scheduler.calls;
  const { uid } = pod.metadata;
  if (running?.pods.get(uid) === 'close') return 'undecided';
  const activity = activityOf(pod, scheduler);
  if (!activity || !isClosing(activity)) return 'open';
  const wasRefused = last?.pods.get(uid) === 'close' && last.refused?.has(uid) === true;
  return wasRefused && now < last.endedAt + FIRST_BACKOFF_MS ? 'undecided' : 'closed';
}

/** What has least to lose comes first. A choice once recorded is kept unless it has become the worse one. */
export function firstToGo(a: Candidate, b: Candidate): number {
  return (
    Number(isPodLive(a.pod)) - Number(isPodLive(b.pod)) ||
    Number(a.joined) - Number(b.joined) ||
    Number(a.running) - Number(b.running) ||
    Number(a.pinned) - Number(b.pinned) ||
    Number(a.busy) - Number(b.busy) ||
    Number(a.since === undefined) - Number(b.since === undefined) ||
    Number(isPodReady(a.pod)) - Number(isPodReady(b.pod)) ||
    a.rank - b.rank ||
    Date.parse(b.pod.metadata.creationTimestamp) - Date.parse(a.pod.metadata.creationTimestamp) ||
    byName(a.pod, b.pod)
  );
}
