// What a group's phase needs to know beyond the phases of its pods.
import { isDeleting, type Job, type Pod } from '@tutti/kube';
import { hasEnded, hasSucceeded, jobUidOf, podsLeftOf, widthOf } from './jobs.ts';
import { groupBy, sumOf } from './placement/collections.ts';

export interface Progress {
  /** A Job has pods that have yet to end, or to be made. */
  hasWorkLeft: boolean;
  /** By name, the ended members that tell nothing of this run: an earlier Job's, and those that were only stopped. */
  ignored: ReadonlySet<string>;
  /** The successes that a Job has counted, and whose pods have been removed. */
  removed: number;
}

export const NO_JOBS: Progress = { hasWorkLeft: false, ignored: new Set(), removed: 0 };

export function progressOf(quorum: number, jobs: readonly Job[], pods: readonly Pod[]): Progress {
  const succeeded = groupBy(pods.filter(hasSucceeded), jobUidOf);
  const seenOf = ({ metadata }: Job): number => succeeded.get(metadata.uid)?.length ?? 0;
  const earlier = earlierJobs(quorum, jobs);
  const present = jobs.filter((job) => !isDeleting(job) && !earlier.has(job.metadata.uid));
  const isIgnored = (pod: Pod): boolean =>
    earlier.has(jobUidOf(pod)) || (pod.status?.phase === 'Succeeded' && !hasSucceeded(pod));
  return {
    hasWorkLeft: present.some((job) => podsLeftOf(job, seenOf(job)) > 0),
    ignored: new Set(pods.filter(isIgnored).map(({ metadata }) => metadata.name)),
    removed: sumOf(present, (job) => Math.max((job.status?.succeeded ?? 0) - seenOf(job), 0)),
  };
}

/** The uids of those that have ended, and that later ones have followed with a quorum of their own. */
function earlierJobs(quorum: number, jobs: readonly Job[]): Set<string | undefined> {
  const createdAt = ({ metadata }: Job): number => Date.parse(metadata.creationTimestamp);
  let width = 0;
  const firstOfLatestRun = jobs
    .toSorted((a, b) => createdAt(b) - createdAt(a))
    .find((job) => (width += widthOf(job)) >= quorum);
  const since = firstOfLatestRun ? createdAt(firstOfLatestRun) : -Infinity;
  return new Set(jobs.flatMap((job) => (hasEnded(job) && createdAt(job) < since ? job.metadata.uid : [])));
}
