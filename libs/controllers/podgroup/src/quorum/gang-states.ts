// A group's gangs as admission sees them, and those that have no pod yet.
import { type Job, Jobs, type Pod, type PodSpec } from '@tutti/kube';
import { controllerOf, refersTo } from '@tutti/runtime';
import { type Gang, gangOf, gangsOf, type GroupState, OTHER } from '../admission/gang.ts';
import { endedOf, podsDueOf, widthOf } from '../jobs.ts';
import { quorumOf } from '../phase.ts';
import { type GangState, ownerUidOf, podsOf } from './prospects.ts';
import type { Refusals } from './workload-reader.ts';
import { jobWorkload, type Workload } from './workloads.ts';

/** What is known of a group beyond the caches. */
export interface Knowledge {
  /** Its ReplicaSets and StatefulSets. */
  workloads: readonly Workload[];
  refusals: Refusals;
  /** The pod specs of Jobs, by uid. */
  templates: ReadonlyMap<string, PodSpec>;
  samples: GangState['samples'];
}

/** `jobs` are the group's that have not ended. */
export function gangStatesOf(state: GroupState, jobs: readonly Job[], known: Knowledge): GangState[] {
  const minMember = quorumOf(state.group);
  const { started, unstarted } = gangsOf(state);
  const parent = controllerOf(state.group);
  const isAlone = (job: Job): boolean => widthOf(job) >= minMember;
  const jobsOf = ({ workloads }: Gang): Job[] =>
    jobs.filter(({ metadata }) => workloads.includes(metadata.uid));
  const gangs = [...started, ...unstarted];
  const podless = jobs.filter(
    ({ metadata }) => !gangs.some(({ workloads }) => workloads.includes(metadata.uid)),
  );
  gangs.push(...podless.filter(isAlone).map(({ metadata }) => gangOf(state, [metadata.uid])));
  if (gangs.length === 0) gangs.push(gangOf(state, [OTHER]));
  // Small Jobs that have no pod yet will join the next run, and not one that has started.
  const shared = gangs.findLast((gang) => !jobsOf(gang).some(isAlone));
  const withSets = gangs.find(({ workloads }) => workloads.includes(OTHER)) ?? shared;

  return gangs.map((gang) => {
    const isShared = gang === shared;
    const own = [...jobsOf(gang), ...(isShared ? podless.filter((job) => !isAlone(job)) : [])];
    const workloads = [
      ...own.map((job) => jobWorkload(job, known.templates.get(job.metadata.uid))),
      ...(gang === withSets ? known.workloads : []),
    ];
    const isOwn = (uid: string): boolean =>
      own.some(({ metadata }) => metadata.uid === uid) ||
      (gang === withSets && !jobs.some(({ metadata }) => metadata.uid === uid));
    return {
      id: isShared ? state.id : `${state.id}#${gang.workloads.join()}`,
      namespace: state.group.metadata.namespace ?? '',
      name: state.group.metadata.name,
      minMember,
      live: gang.live,
      jobs: own,
      missing: gang.live.length > 0 ? Math.max(gang.quorum - gang.live.length, 0) : quorumOfJobs(state, own),
      workloads: workloads.map((workload) => withLastRefusal(workload, gang.live, known.refusals)),
      hasParent: parent !== undefined && !refersTo(parent, Jobs),
      samples: new Map([...known.samples].filter(([uid]) => isOwn(uid))),
    };
  });
}

/** The quorum that admission will ask for, once these Jobs have a pod. */
function quorumOfJobs(state: GroupState, jobs: readonly Job[]): number {
  const minMember = quorumOf(state.group);
  const uids = jobs.map(({ metadata }) => metadata.uid);
  const { workloads: run = [] } = state.record;
  // The workloads that they were last released with may have done their part.
  const isSameRun = uids.length > 0 && uids.every((uid) => run.includes(uid));
  const { quorum } = gangOf(state, isSameRun ? run.filter((each) => !uids.includes(each)) : []);
  const sum = (count: typeof endedOf): number => jobs.reduce((total, job) => total + count(job, 0), 0);
  return Math.min(minMember, Math.max(quorum - sum(endedOf), sum(podsDueOf), 1));
}

/** A ReplicaSet's condition keeps its first refusal, so an Event is better. One from before its newest pod is over. */
function withLastRefusal(workload: Workload, live: readonly Pod[], refusals: Refusals): Workload {
  const refusal = refusals.get(workload.uid);
  const isOver = ({ metadata }: Pod): boolean => Date.parse(metadata.creationTimestamp) > (refusal?.at ?? 0);
  return refusal && !podsOf({ live }, workload).some(isOver) ? { ...workload, refusal } : workload;
}

/** Keeps a pod of each workload that still exists, and of one more controller. */
export function withSamples(
  samples: GangState['samples'],
  live: readonly Pod[],
  uids: ReadonlySet<string>,
): GangState['samples'] {
  const others = [...samples].filter(([uid]) => !uids.has(uid)).slice(-1);
  const kept = [...samples].filter(([uid]) => uids.has(uid));
  return new Map([...others, ...kept, ...live.map((pod) => [ownerUidOf(pod), pod] as const)]);
}
