import type { Pod } from '@tutti/kube';
import { gangOf, gangsOf, type GroupState, workloadOf } from './gang.ts';
import { hasOnlyOurGate, isGated } from './gate.ts';

/** Jobs are applied, and pods are made, one after another, so the first of a new gang look like too few for a quorum. */
export const MORE_TO_COME_MS = 5_000;

interface LateMembers {
  /** Those of the gangs that run, with the newcomers that have joined them. */
  workloads: string[];
  release: Pod[];
  requeueAfterMs?: number;
}

/** The members that come after their gang's start, and go with no check for room. */
export function lateMembers(state: GroupState, now: number): LateMembers {
  const { started } = gangsOf(state);
  const workloads = started.flatMap((gang) => gang.workloads).sort();
  const release = started.flatMap(({ live }) => live.filter(hasOnlyOurGate));
  const newcomers = workloads.filter((workload) => !state.record.started?.includes(workload));
  const newest = gangOf(state, newcomers)
    .live.filter(isGated)
    .reduce((last, { metadata }) => Math.max(last, Date.parse(metadata.creationTimestamp)), 0);
  const leftMs = newest + MORE_TO_COME_MS - now;
  if (leftMs <= 0) return { workloads, release };
  return {
    workloads: workloads.filter((workload) => !newcomers.includes(workload)),
    release: release.filter((pod) => !newcomers.includes(workloadOf(pod))),
    requeueAfterMs: leftMs,
  };
}
