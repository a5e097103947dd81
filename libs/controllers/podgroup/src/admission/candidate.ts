// In which order a group's gangs start, and whether each may join the queue.
import type { Pod } from '@tutti/kube';
import { type Cause, listOf, Problem } from '@tutti/runtime';
import { resourcesOf } from '../cluster/resources.ts';
import { jobOf } from '../jobs.ts';
import { quorumOf } from '../phase.ts';
import type { Candidate } from '../queue/verdict.ts';
import { topologyOf } from './annotations.ts';
import { type Gang, gangsOf, type GroupState, isBound, isInHand } from './gang.ts';
import { isGated, otherGatesOf } from './gate.ts';
import { backoffLeftMs, historyOf } from './history.ts';

/** The members that nobody else holds back. */
function schedulableOf({ live }: Gang): Pod[] {
  return live.filter((pod) => otherGatesOf(pod).length === 0);
}

/** When its quorum was made. Infinity while it has none. */
function quorumTimeOf(gang: Gang): number {
  const times = schedulableOf(gang).map(({ metadata }) => Date.parse(metadata.creationTimestamp));
  return times.sort((a, b) => a - b)[gang.quorum - 1] ?? Infinity;
}

/** A gang that was rolled back keeps its place, though its pods are new. */
function arrivalOf(state: GroupState, gang: Gang): number {
  return Date.parse(historyOf(state, gang).arrivalTime ?? '') || quorumTimeOf(gang);
}

function priorityOf(gang: Gang): number {
  return schedulableOf(gang).reduce((most, { spec }) => Math.max(most, spec.priority ?? 0), -Infinity);
}

export function nameOf({ workloads }: Gang): string {
  return workloads.join();
}

/** The gangs with a gated member, in the order of the queue. Those that have no quorum come last. */
export function waitingOf(state: GroupState): Gang[] {
  const waiting = gangsOf(state).unstarted.filter(({ live }) => live.some(isGated));
  const hasQuorum = (gang: Gang): boolean => quorumTimeOf(gang) < Infinity;
  // Arrivals are known to the second. Pods are named after their Job, whose uid would give a random order.
  const firstOf = ({ live }: Gang): string => live[0]?.metadata.name ?? '';
  const byName = waiting.toSorted((a, b) => (firstOf(a) < firstOf(b) ? -1 : 1));
  return byName
    .filter(hasQuorum)
    .map((gang) => ({ gang, priority: priorityOf(gang), arrival: arrivalOf(state, gang) }))
    .sort((a, b) => b.priority - a.priority || a.arrival - b.arrival)
    .map(({ gang }) => gang)
    .concat(byName.filter((gang) => !hasQuorum(gang)));
}

/** The gang as the queue sees it, or what keeps it out of the queue. */
export function asCandidate(state: GroupState, gang: Gang): Candidate | Cause {
  const { id, group } = state;
  const { quorum } = gang;
  // A suspended Job's pods are about to be deleted, so nothing is reserved or preempted for them.
  const live = gang.live.filter((pod) => !jobOf(state.jobs, pod)?.spec?.suspend);
  if (live.length < quorum)
    return { reason: 'WaitingForMembers', message: `${live.length} of ${quorum} members` };
  const schedulable = schedulableOf({ ...gang, live });
  if (schedulable.length < quorum) {
    const gates = listOf([...new Set(live.flatMap(otherGatesOf))].sort());
    const message = `${live.length - schedulable.length} of ${live.length} members also have the scheduling gate ${gates}, which another controller must remove first`;
    return { reason: 'WaitingForGates', message };
  }
  const topology = topologyOf([group, ...live]);
  if (topology instanceof Problem) return topology;
  const bound = live.filter(isBound);
  const { name, namespace, uid } = group.metadata;
  return {
    id,
    gang: nameOf(gang),
    group: { name, namespace, uid },
    priority: priorityOf(gang),
    arrival: arrivalOf(state, gang),
    members: schedulable.filter((pod) => !isBound(pod)),
    required: quorum - bound.length,
    bound,
    // They are the whole gang's, and its last pods and retries will not use them.
    minResources: quorum < quorumOf(group) ? {} : resourcesOf(group.spec?.minResources),
    topology,
  };
}

export function candidatesOf(state: GroupState, now: number): Candidate[] {
  if (isInHand(state.record)) return [];
  return waitingOf(state)
    .filter((gang) => !backoffLeftMs(historyOf(state, gang), now))
    .map((gang) => asCandidate(state, gang))
    .filter((candidate) => 'id' in candidate);
}
