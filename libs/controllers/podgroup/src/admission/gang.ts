// Which of a group's pods are one gang, and how many of them it needs.
import type { Job, Pod } from '@tutti/kube';
import { byName, type Cache, controllerOf, isPodLive } from '@tutti/runtime';
import { endedOf, jobOf, jobUidOf, podsDueOf, widthOf } from '../jobs.ts';
import type { PodGroup } from '../kinds.ts';
import { quorumOf } from '../phase.ts';
import { isPreempted } from '../preemption/mark.ts';
import { isGated } from './gate.ts';
import type { AdmissionRecord } from './record.ts';

/** The workload of every pod that belongs to no Job, so that a rolling update stays within its gang. */
export const OTHER = 'other';

export interface GroupState {
  /** Distinct across both APIs. */
  id: string;
  group: PodGroup;
  record: AdmissionRecord;
  /** Every pod with its label. */
  pods: readonly Pod[];
  jobs: Pick<Cache<Job>, 'get'>;
}

export interface Gang {
  workloads: string[];
  /** By name. */
  live: Pod[];
  /** How many live members it needs: `minMember`, less the members that have done their part. */
  quorum: number;
}

export interface GroupGangs {
  /** Those that were placed, and still have a released member. */
  started: Gang[];
  /** The rest, less the one in hand. */
  unstarted: Gang[];
}

export function workloadOf(pod: Pod): string {
  return jobUidOf(pod) ?? OTHER;
}

export function isBound({ spec }: Pod): boolean {
  return Boolean(spec.nodeName);
}

export function isWhole({ live, quorum }: Gang): boolean {
  return live.filter(isBound).length >= quorum;
}

// Each transition of one reconcile asks again.
const liveByPods = new WeakMap<readonly Pod[], readonly Pod[]>();

/** A victim counts as gone from its mark on, or its gang's first replacement would be taken for a late member. */
export function liveOf({ pods }: Pick<GroupState, 'pods'>): readonly Pod[] {
  const live = liveByPods.get(pods) ?? pods.filter((pod) => isPodLive(pod) && !isPreempted(pod)).sort(byName);
  liveByPods.set(pods, live);
  return live;
}

/** Whether the record's gang is out of the queue, with a release or a rollback under way. */
export function isInHand({ state }: AdmissionRecord): boolean {
  return state === 'Placing' || state === 'RollingBack';
}

export function gangOf(state: GroupState, workloads: readonly string[]): Gang {
  const live = liveOf(state).filter((pod) => workloads.includes(workloadOf(pod)));
  return { workloads: workloads.toSorted(), live, quorum: liveQuorumOf(state, live) };
}

export function gangsOf(state: GroupState): GroupGangs {
  const { record } = state;
  const live = liveOf(state);
  const released = new Set(live.filter((pod) => !isGated(pod)).map(workloadOf));
  const started = (record.started ?? []).filter((workload) => released.has(workload));
  const inHand = isInHand(record) ? (record.workloads ?? []) : [];
  // Each workload, with its Job's width. A Job that the cache does not show yet must not slip in with the others.
  const widths = new Map(
    live.map((pod): [string, number] => {
      const job = jobOf(state.jobs, pod);
      return [workloadOf(pod), job ? widthOf(job) : jobUidOf(pod) ? Infinity : 0];
    }),
  );
  const makeQuorum = (workloads: readonly string[]): boolean =>
    workloads.reduce((sum, workload) => sum + (widths.get(workload) ?? 0), 0) >= quorumOf(state.group);
  const split = (workloads: readonly string[]): string[][] =>
    [
      ...workloads.filter((each) => makeQuorum([each])).map((each) => [each]),
      workloads.filter((each) => !makeQuorum([each])),
    ].filter(({ length }) => length > 0);

  const others = split(
    [...widths.keys()].filter((each) => !started.includes(each) && !inHand.includes(each)),
  );
  // Newcomers that could never make a quorum of their own join what runs.
  const joining = started.length > 0 ? others.filter((workloads) => !makeQuorum(workloads)) : [];
  return {
    started: split([...started, ...joining.flat()]).map((workloads) => gangOf(state, workloads)),
    unstarted: others.filter((each) => !joining.includes(each)).map((workloads) => gangOf(state, workloads)),
  };
}

/** A Job's next wave is as much a gang as its first, but its last pods and retries need no more than are due. */
function liveQuorumOf(state: GroupState, live: readonly Pod[]): number {
  const minMember = quorumOf(state.group);
  const succeeded = new Map<string | undefined, number>();
  for (const pod of state.pods.filter(({ status }) => status?.phase === 'Succeeded')) {
    const owner = controllerOf(pod)?.uid;
    succeeded.set(owner, (succeeded.get(owner) ?? 0) + 1);
  }
  const owners = new Map(live.map((pod) => [controllerOf(pod)?.uid, jobOf(state.jobs, pod)]));
  let [done, due] = [0, 0];
  for (const [owner, job] of owners) {
    const seen = succeeded.get(owner) ?? 0;
    // Nothing ties pods without an owner to a run: once a quorum of them has succeeded, new ones are the next.
    done += job ? endedOf(job, seen) : owner === undefined && seen >= minMember ? 0 : seen;
    due += job ? podsDueOf(job, seen) : 0;
  }
  // The Jobs that it was released with, and that have ended since.
  const { workloads = [] } = state.record;
  if (workloads.some((workload) => owners.has(workload)))
    for (const workload of workloads) if (!owners.has(workload)) done += succeeded.get(workload) ?? 0;
  return Math.min(minMember, Math.max(minMember - done, due, 1));
}
