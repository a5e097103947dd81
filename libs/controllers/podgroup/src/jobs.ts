import type { Job, ObjectKey, Pod } from '@tutti/kube';
import { Jobs } from '@tutti/kube';
import { type Cache, controllerOf, refersTo } from '@tutti/runtime';
import type { PodGroupApi } from './apis.ts';

const ENDS = ['Complete', 'Failed', 'SuccessCriteriaMet', 'FailureTarget'];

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
        spec: { containers: [], schedulingGates: template.spec?.schedulingGates },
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

export function hasEnded({ status }: Job): boolean {
  return status?.conditions?.some((each) => each.status === 'True' && ENDS.includes(each.type)) ?? false;
}
