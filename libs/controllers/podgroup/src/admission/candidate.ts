// Which gang is next to start, and whether it may join the queue.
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

/** A group starts one gang at a time: of those with a gated member, the first to have its quorum. */
export function nextOf(unstarted: readonly Gang[]): Gang | undefined {
  return unstarted
    .filter(({ live }) => live.some(isGated))
    .map((gang) => ({ gang, time: quorumTimeOf(gang), name: gang.workloads.join() }))
    .sort((a, b) => a.time - b.time || (a.name < b.name ? -1 : 1))[0]?.gang;
}

/** Whether the record's place in the queue and its earlier Jobs are this gang's. */
export function isRecorded({ record }: GroupState, { workloads }: Gang): boolean {
  return workloads.some((workload) => record.workloads?.includes(workload));
}

/** The backoff is that of the gang that was rolled back, whose pods may be yet to come. It holds up no other. */
export function backoffLeftMs(state: GroupState, next: Gang | undefined, now: number): number {
  const leftMs = Date.parse(state.record.notBefore ?? '') - now || 0;
  return next && !isRecorded(state, next) ? 0 : Math.min(Math.max(leftMs, 0), MAX_WAIT_MS);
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
    group: { name, namespace, uid },
    priority: schedulable.reduce((most, { spec }) => Math.max(most, spec.priority ?? 0), -Infinity),
    arrival: (isRecorded(state, gang) && Date.parse(record.arrivalTime ?? '')) || quorumTimeOf(gang),
    members: schedulable.filter((pod) => !isBound(pod)),
    required: quorum - bound.length,
    bound,
    minResources: resourcesOf(group.spec?.minResources),
    topology,
  };
}

export function candidateOf(state: GroupState, now: number): Candidate | undefined {
  const gang = isInHand(state.record) ? undefined : nextOf(gangsOf(state).unstarted);
  if (!gang || backoffLeftMs(state, gang, now) > 0) return undefined;
  const candidate = asCandidate(state, gang);
  return 'id' in candidate ? candidate : undefined;
}
