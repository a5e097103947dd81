// Which of a group's pods are one gang, and how many of them it needs.
import type { Job, Pod } from '@tutti/kube';
import { byName, type Cache, controllerOf, findCondition, isPodLive } from '@tutti/runtime';
import { endedOf, hasEnded, hasSucceeded, jobOf, jobUidOf, podsDueOf, widthOf } from '../jobs.ts';
import type { PodGroup } from '../kinds.ts';
import { quorumOf } from '../phase.ts';
import { groupBy, sumOf } from '../placement/collections.ts';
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
  /** The Jobs whose template names the group, also those that have no pod. */
  groupJobs: readonly Job[];
}

export interface Gang {
  workloads: string[];
  /** By name. */
  live: Pod[];
  /** How many live members it needs: `minMember`, less the members that have done their part. */
  quorum: number;
}

interface GroupGangs {
  /** Those that were placed, and still have a released member. */
  started: readonly Gang[];
  /** The rest, less the one in hand. */
  unstarted: readonly Gang[];
}

export function workloadOf(pod: Pod): string {
  return jobUidOf(pod) ?? OTHER;
}

export function isBound({ spec }: Pod): boolean {
  return Boolean(spec.nodeName);
}

export function isUnschedulable({ spec, status }: Pod): boolean {
  const scheduled = findCondition(status?.conditions, 'PodScheduled');
  return !spec.nodeName && scheduled?.reason === 'Unschedulable';
}

export function isWhole({ live, quorum }: { live: readonly Pod[]; quorum: number }): boolean {
  return live.filter(isBound).length >= quorum;
}

interface Roster {
  live: readonly Pod[];
  liveByWorkload: ReadonlyMap<string, Pod[]>;
  succeededByWorkload: ReadonlyMap<string, Pod[]>;
  /** Each workload that has a pod or a Job, with that Job's width. */
  widths: ReadonlyMap<string, number>;
  /** The Jobs that have not ended, and are too small to make the quorum alone. */
  smallJobs: readonly string[];
}

// Each part of one reconcile asks again.
const rosters = new WeakMap<readonly Pod[], Roster>();
const divisions = new WeakMap<GroupState, GroupGangs>();

function rosterOf({ group, pods, jobs, groupJobs }: GroupState): Roster {
  const known = rosters.get(pods);
  if (known) return known;
  // A victim counts as gone from its mark on, or its gang's first replacement would be taken for a late member.
  const live = pods.filter((pod) => isPodLive(pod) && !isPreempted(pod)).sort(byName);
  const widths = new Map(groupJobs.map((job) => [job.metadata.uid, widthOf(job)]));
  for (const pod of pods) {
    const job = jobOf(jobs, pod);
    // A Job that the cache does not show yet must not slip in with the others.
    widths.set(workloadOf(pod), job ? widthOf(job) : jobUidOf(pod) ? Infinity : 0);
  }
  const roster = {
    live,
    liveByWorkload: groupBy(live, workloadOf),
    succeededByWorkload: groupBy(pods.filter(hasSucceeded), workloadOf),
    widths,
    smallJobs: groupJobs
      .filter((job) => !hasEnded(job) && widthOf(job) < quorumOf(group))
      .map(({ metadata }) => metadata.uid),
  };
  rosters.set(pods, roster);
  return roster;
}

export function liveOf(state: GroupState): readonly Pod[] {
  return rosterOf(state).live;
}

/** Whether the record's gang is out of the queue, with a release or a rollback under way. */
export function isInHand({ state }: AdmissionRecord): boolean {
  return state === 'Placing' || state === 'RollingBack';
}

export function gangOf(state: GroupState, workloads: readonly string[]): Gang {
  const { liveByWorkload } = rosterOf(state);
  const live = workloads.flatMap((workload) => liveByWorkload.get(workload) ?? []).sort(byName);
  return { workloads: workloads.toSorted(), live, quorum: liveQuorumOf(state, workloads, live) };
}

export function gangsOf(state: GroupState): GroupGangs {
  const gangs = divisions.get(state) ?? divide(state);
  divisions.set(state, gangs);
  return gangs;
}

function divide(state: GroupState): GroupGangs {
  const { group, record } = state;
  const { liveByWorkload, widths, smallJobs } = rosterOf(state);
  const isAlone = (workload: string): boolean => (widths.get(workload) ?? 0) >= quorumOf(group);
  const isReleased = (workload: string): boolean =>
    liveByWorkload.get(workload)?.some((pod) => !isGated(pod)) ?? false;
  const split = (workloads: readonly string[]): [alone: string[], together: string[]] => [
    workloads.filter(isAlone),
    workloads.filter((each) => !isAlone(each)),
  ];

  const [ranAlone, ranTogether] = split(record.started ?? []);
  const alone = ranAlone.filter(isReleased);
  const together = ranTogether.some(isReleased) ? ranTogether.filter((each) => widths.has(each)) : [];
  const taken = new Set([...alone, ...together, ...(isInHand(record) ? (record.workloads ?? []) : [])]);
  const [newAlone, newcomers] = split([...liveByWorkload.keys()].filter((each) => !taken.has(each)));
  // Newcomers that could never make a quorum of their own join what runs.
  const expected = new Set([...newcomers, ...smallJobs.filter((each) => !taken.has(each))]);
  const size = sumOf(
    expected,
    (each) => (each === OTHER ? liveByWorkload.get(each)?.length : widths.get(each)) ?? 0,
  );
  const mayJoin = alone.length + together.length > 0 && size < quorumOf(group);
  const gangs = (singles: string[], pool: string[]): Gang[] => [
    ...singles.map((workload) => gangOf(state, [workload])),
    ...(pool.length > 0 ? [gangOf(state, pool)] : []),
  ];
  return {
    started: gangs(alone, mayJoin ? [...together, ...newcomers] : together),
    unstarted: gangs(newAlone, mayJoin ? [] : withEarlierParts(state, newcomers)),
  };
}

/** With the workloads that these were last released with, which have ended since, unless this is a new run. */
function withEarlierParts(state: GroupState, workloads: string[]): string[] {
  const { liveByWorkload, smallJobs } = rosterOf(state);
  const run = new Set(state.record.workloads);
  const isSameRun = workloads.length > 0 && [...workloads, ...smallJobs].every((each) => run.has(each));
  return isSameRun ? [...workloads, ...[...run].filter((each) => !liveByWorkload.has(each))] : workloads;
}

/** A Job's next wave is as much a gang as its first, but its last pods and retries need no more than are due. */
function liveQuorumOf(state: GroupState, workloads: readonly string[], live: readonly Pod[]): number {
  const minMember = quorumOf(state.group);
  const { liveByWorkload, succeededByWorkload } = rosterOf(state);
  let [done, due] = [0, 0];
  for (const workload of workloads) {
    const succeeded = succeededByWorkload.get(workload) ?? [];
    const [member] = liveByWorkload.get(workload) ?? [];
    // A Job remembers its successes after their pods have been collected.
    const job = member
      ? jobOf(state.jobs, member)
      : state.groupJobs.find(({ metadata }) => metadata.uid === workload);
    if (job) due += podsDueOf(job, succeeded.length);
    if (job) done += endedOf(job, succeeded.length);
    else
      done += member && workload === OTHER ? succeededBeside(live, succeeded, minMember) : succeeded.length;
  }
  return Math.min(minMember, Math.max(minMember - done, due, 1));
}

/** Those of the same controllers. Nothing ties pods without one to a run: after a quorum of them, the next begins. */
function succeededBeside(live: readonly Pod[], succeeded: readonly Pod[], minMember: number): number {
  const ownerOf = (pod: Pod): string | undefined => controllerOf(pod)?.uid;
  const owners = new Set(live.map(ownerOf));
  return sumOf(groupBy(succeeded, ownerOf), ([owner, { length }]) =>
    owners.has(owner) && (owner !== undefined || length < minMember) ? length : 0,
  );
}
