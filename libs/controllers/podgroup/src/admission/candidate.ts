// In which order a group's gangs start, and whether each may join the queue.
import type { Pod } from '@tutti/kube';
import { type Cause, listOf, Problem } from '@tutti/runtime';
import { resourcesOf } from '../cluster/resources.ts';
import type { Candidate } from '../queue/verdict.ts';
import { topologyOf } from './annotations.ts';
import { type Gang, gangsOf, type GroupState, isBound, isInHand } from './gang.ts';
import { GATE, isGated } from './gate.ts';
import { MAX_WAIT_MS } from './timeout.ts';

const otherGatesOf = ({ spec }: Pod): string[] =>
  (spec.schedulingGates ?? []).map(({ name }) => name).filter((name) => name !== GATE);

/** The members that nobody else holds back. */
function schedulableOf({ live }: Gang): Pod[] {
  return live.filter((pod) => otherGatesOf(pod).length === 0);
}

/** When its quorum was made. Infinity while it has none. */
function quorumTimeOf(gang: Gang): number {
  const times = schedulableOf(gang).map(({ metadata }) => Date.parse(metadata.creationTimestamp));
  return times.sort((a, b) => a - b)[gang.quorum - 1] ?? Infinity;
}

function priorityOf(gang: Gang): number {
  return schedulableOf(gang).reduce((most, { spec }) => Math.max(most, spec.priority ?? 0), -Infinity);
}

export function nameOf({ workloads }: Gang): string {
  return workloads.join();
}

/**
 * The gangs with a gated member: those that have a quorum first, by priority and then by when they had it. One that
 * was rolled back stays ahead of its equals, since the record counts the rollbacks of one gang only.
 */
export function waitingOf(state: GroupState): Gang[] {
  return gangsOf(state)
    .unstarted.filter(({ live }) => live.some(isGated))
    .map((gang) => {
      const time = wasRolledBack(state, gang) ? 0 : quorumTimeOf(gang);
      return { gang, time, priority: time < Infinity ? priorityOf(gang) : -Infinity };
    })
    .sort((a, b) => b.priority - a.priority || a.time - b.time || (nameOf(a.gang) < nameOf(b.gang) ? -1 : 1))
    .map(({ gang }) => gang);
}

/** Whether the record's place in the queue and its earlier Jobs are this gang's. */
export function isRecorded({ record }: GroupState, { workloads }: Gang): boolean {
  return workloads.some((workload) => record.workloads?.includes(workload));
}

export function wasRolledBack(state: GroupState, gang: Gang): boolean {
  return state.record.cause !== undefined && isRecorded(state, gang);
}

/** Of the gang that was rolled back. It holds up no other. */
export function backoffLeftMs({ record }: GroupState, now: number): number {
  return Math.min(Math.max(Date.parse(record.notBefore ?? '') - now || 0, 0), MAX_WAIT_MS);
}

/** The gang as the queue sees it, or what keeps it out of the queue. */
export function asCandidate(state: GroupState, gang: Gang): Candidate | Cause {
  const { id, group, record } = state;
  const { live, quorum } = gang;
  if (live.length < quorum)
    return { reason: 'WaitingForMembers', message: `${live.length} of ${quorum} members` };
  const schedulable = schedulableOf(gang);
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
    arrival: (isRecorded(state, gang) && Date.parse(record.arrivalTime ?? '')) || quorumTimeOf(gang),
    members: schedulable.filter((pod) => !isBound(pod)),
    required: quorum - bound.length,
    bound,
    minResources: resourcesOf(group.spec?.minResources),
    topology,
  };
}

export function candidatesOf(state: GroupState, now: number): Candidate[] {
  if (isInHand(state.record)) return [];
  return waitingOf(state)
    .filter((gang) => !isRecorded(state, gang) || backoffLeftMs(state, now) === 0)
    .map((gang) => asCandidate(state, gang))
    .filter((candidate) => 'id' in candidate);
}
