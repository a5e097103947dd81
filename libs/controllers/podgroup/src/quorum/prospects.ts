// Which members a gang still lacks, and who would make them.
import type { Job, Pod } from '@tutti/kube';
import { controllerOf } from '@tutti/runtime';
import type { PodShape } from './quota-charge.ts';
import type { Workload } from './workloads.ts';

/** A gang in any state, also one that has no pod yet. */
export interface GangState {
  id: string;
  namespace: string;
  /** Its group's. */
  name: string;
  minMember: number;
  live: readonly Pod[];
  /** Those of its Jobs that have not ended. */
  jobs: readonly Job[];
  /** How many more members its quorum takes. */
  missing: number;
  workloads: readonly Workload[];
  /** An operator made its group, and so makes its members in ways that are not known here. */
  hasParent: boolean;
  /** The last pod that it had from each controller, by that one's uid. Bare pods are under ''. */
  samples: ReadonlyMap<string, Pod>;
}

/** Members of one shape that somebody is trying to create. */
export interface Batch {
  shape: PodShape;
  count: number;
  /** Absent when the maker is not known, and the shape is a guess from the other members. */
  workload?: Workload;
}

export function ownerUidOf(pod: Pod): string {
  return controllerOf(pod)?.uid ?? '';
}

export function podsOf({ live }: Pick<GangState, 'live'>, { uid }: Workload): Pod[] {
  return live.filter((pod) => ownerUidOf(pod) === uid);
}

/** How many more members it would create now, if the API server let it. */
export function lackOf(gang: Pick<GangState, 'live'>, workload: Workload): number {
  const { wants, isOrdered, rollout } = workload;
  const has = rollout?.of === 'StatefulSet' ? rollout.pods : podsOf(gang, workload).length;
  const isWaiting = isOrdered && podsOf(gang, workload).some(({ spec }) => !spec.nodeName);
  return isWaiting ? 0 : Math.max((isOrdered ? Math.min(wants, has + 1) : wants) - has, 0);
}

/** Whether members may come from elsewhere than the known workloads. */
export function isOpenEnded({ hasParent, live, workloads }: GangState): boolean {
  const known = new Set(workloads.map(({ uid }) => uid));
  return (
    hasParent || workloads.some((each) => each.hasParent) || live.some((pod) => !known.has(ownerUidOf(pod)))
  );
}

/** What the known workloads are trying to create. */
export function knownBatchesOf(gang: GangState): Batch[] {
  return gang.workloads.flatMap((workload) => {
    const count = lackOf(gang, workload);
    // A pod shows what admission adds to the template, unless that has changed since.
    const sample = workload.rollout?.of === 'StatefulSet' ? undefined : gang.samples.get(workload.uid);
    const { template: spec = { containers: [] }, refusal } = workload;
    return count > 0 ? [{ shape: sample ?? { spec, requested: refusal?.requested }, count, workload }] : [];
  });
}

export function countOf(batches: readonly Batch[]): number {
  return batches.reduce((sum, { count }) => sum + count, 0);
}

/** The members that would complete its quorum. Undefined if too few are to come. */
export function batchesOf(gang: GangState): Batch[] | undefined {
  const batches = knownBatchesOf(gang);
  const count = gang.missing - countOf(batches);
  if (count <= 0) return batches;
  const known = new Set(gang.workloads.map(({ uid }) => uid));
  const others = [...gang.samples].filter(([uid]) => !known.has(uid)).map(([, pod]) => pod);
  const shape = others.at(-1) ?? [...gang.samples.values()].at(-1);
  // With no pod left, only an operator's group is sure to want any.
  const isWanted = gang.live.length > 0 || gang.hasParent;
  return shape && isWanted && isOpenEnded(gang) ? [...batches, { shape, count }] : undefined;
}
