// What a group's phase needs to know beyond the phases of its pods.
import { isDeleting, type Job, type Pod } from '@tutti/kube';
import { endOf, hasEnded, hasSucceeded, jobUidOf, podsLeftOf, widthOf } from './jobs.ts';
import { groupBy, sumOf } from './placement/collections.ts';

export interface Progress {
  /** A Job has pods that have yet to end, or to be made. */
  hasWorkLeft: boolean;
  /** By name, the ended members that tell nothing of this run: an earlier Job's, and those that were only stopped. */
  ignored: ReadonlySet<string>;
  /** The successes whose pods have been removed, by the count of a Job that has not failed. */
  removed: number;
}

export const NO_JOBS: Progress = { hasWorkLeft: false, ignored: new Set(), removed: 0 };

export function progressOf(quorum: number, jobs: readonly Job[], pods: readonly Pod[]): Progress {
  const succeeded = groupBy(pods.filter(hasSucceeded), jobUidOf);
  const seenOf = ({ metadata }: Job): number => succeeded.get(metadata.uid)?.length ?? 0;
  const earlier = earlierJobs(quorum, jobs, pods);
  const present = jobs.filter((job) => !isDeleting(job) && !earlier.has(job.metadata.uid));
  const isIgnored = (pod: Pod): boolean =>
    earlier.has(jobUidOf(pod)) || (pod.status?.phase === 'Succeeded' && !hasSucceeded(pod));
  return {
    hasWorkLeft: present.some((job) => podsLeftOf(job, seenOf(job)) > 0),
    ignored: new Set(pods.filter(isIgnored).map(({ metadata }) => metadata.name)),
    removed: sumOf(
      present.filter((job) => !endOf(job)?.isFailure),
      (job) => Math.max((job.status?.succeeded ?? 0) - seenOf(job), 0),
    ),
  };
}

/** The uids of those that have ended, and that later Jobs or pods have followed with a quorum of their own. */
function earlierJobs(quorum: number, jobs: readonly Job[], pods: readonly Pod[]): Set<string | undefined> {
  if (!jobs.some(hasEnded)) return new Set();
  const createdAt = ({ metadata }: Job | Pod): number => Date.parse(metadata.creationTimestamp);
  const arrivals = [
    ...jobs.map((job) => ({ at: createdAt(job), width: widthOf(job) })),
    ...pods.flatMap((pod) => (jobUidOf(pod) ? [] : { at: createdAt(pod), width: 1 })),
  ];
  let sum = 0;
  const since =
    arrivals.sort((a, b) => b.at - a.at).find(({ width }) => (sum += width) >= quorum)?.at ?? -Infinity;
  const isEarlier = (job: Job): boolean => {
    const end = endOf(job);
    // Small Jobs that ran side by side were one gang.
    return end !== undefined && (widthOf(job) >= quorum ? createdAt(job) : end.at) < since;
  };
  return new Set(jobs.filter(isEarlier).map(({ metadata }) => metadata.uid));
}
