import { isDeleting, type Job, Jobs, type ObjectKey, type Pod } from '@tutti/kube';
import { type Cache, controllerOf, type Index, refersTo } from '@tutti/runtime';
import { groupId, indexByGroup, type PodGroupApi } from './apis.ts';

const FAILURES = ['Failed', 'FailureTarget'];
const ENDS = ['Complete', 'SuccessCriteriaMet', ...FAILURES];

/** Every Job is cached, since a webhook may be what labels its pods. All watches of Jobs must trim with this. */
export function trimJob({ metadata, spec, status, ...job }: Job): Job {
  const { template, podFailurePolicy: _policy, selector: _selector, ...counts } = spec ?? { template: {} };
  const own = Object.entries(metadata.annotations ?? {}).filter(([key]) => key.startsWith('tutti.operator/'));
  const { uncountedTerminatedPods: _uncounted, completedIndexes: _indexes, ...progress } = status ?? {};
  return {
    ...job,
    metadata: { ...metadata, annotations: Object.fromEntries(own) },
    spec: {
      ...counts,
      template: {
        metadata: { labels: template.metadata?.labels },
        spec: {
          containers: [],
          schedulingGates: template.spec?.schedulingGates,
          nodeName: template.spec?.nodeName,
        },
      },
    },
    status: progress,
  };
}

/** The group that a Job's template names. */
export function groupKeyOfJob(api: PodGroupApi, { metadata, spec }: Job): ObjectKey | undefined {
  const name = spec?.template.metadata?.labels?.[api.label];
  return name ? { namespace: metadata.namespace, name } : undefined;
}

/** The uid of the Job that controls a pod. */
export function jobUidOf(pod: Pod): string | undefined {
  const owner = controllerOf(pod);
  return owner && refersTo(owner, Jobs) ? owner.uid : undefined;
}

export function jobOf(jobs: Pick<Cache<Job>, 'get'>, pod: Pod): Job | undefined {
  const job = jobs.get({ namespace: pod.metadata.namespace, name: controllerOf(pod)?.name ?? '' });
  return job?.metadata.uid === jobUidOf(pod) ? job : undefined;
}

/** How many pods it runs at once, at the most. */
export function widthOf({ spec }: Job): number {
  return Math.min(spec?.parallelism ?? 1, spec?.completions ?? Infinity);
}

/** Undefined while it has not ended. */
export function endOf({ status }: Job): { at: number; isFailure: boolean } | undefined {
  const end = status?.conditions?.find((each) => each.status === 'True' && ENDS.includes(each.type));
  return end && { at: Date.parse(end.lastTransitionTime ?? ''), isFailure: FAILURES.includes(end.type) };
}

export function hasEnded(job: Job): boolean {
  return endOf(job) !== undefined;
}

/** How many of its pods will not be run again. Its status may lag behind the `seen` pods that have succeeded. */
export function endedOf({ status }: Job, seen: number): number {
  const ranges = status?.failedIndexes?.split(',').filter(Boolean) ?? [];
  const failedIndexes = ranges.reduce((sum, range) => {
    const [first = 0, last = first] = range.split('-').map(Number);
    return sum + last - first + 1;
  }, 0);
  return Math.max(status?.succeeded ?? 0, seen) + failedIndexes;
}

/** How many pods it keeps going. */
export function podsDueOf(job: Job, seen: number): number {
  return Math.min(widthOf(job), podsLeftOf(job, seen));
}

/** How many have yet to end. Without `completions`, it makes no more once one has succeeded. */
export function podsLeftOf(job: Job, seen: number): number {
  const ended = endedOf(job, seen);
  const left =
    job.spec?.completions === undefined ? (ended > 0 ? 0 : Infinity) : job.spec.completions - ended;
  return hasEnded(job) ? 0 : Math.max(left, 0);
}

const byGroup: Index<Job> = indexByGroup(groupKeyOfJob);

/** The Jobs whose template names the group. */
export function jobsIn(jobs: Cache<Job>, api: PodGroupApi, group: ObjectKey): Job[] {
  return jobs.lookup(byGroup, groupId(api, group));
}

/** A pod that is stopped, by its deletion or by its node's shutdown, may exit with 0 too. */
export function hasSucceeded(pod: Pod): boolean {
  return pod.status?.phase === 'Succeeded' && !isDeleting(pod) && pod.spec.restartPolicy !== 'Always';
}
