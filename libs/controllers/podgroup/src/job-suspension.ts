// The one way in which Tutti suspends and resumes a Job. The mark is written with `suspend`, so any later manager
// knows the Jobs that are Tutti's to resume.
import { type Job, Jobs, type KubeClient } from '@tutti/kube';

/** Says why Tutti has suspended the Job. Whoever removes it keeps the Job suspended. */
export const SUSPENDED_FOR = 'tutti.operator/suspended-for';

/** `gang`: until its template has the label and the gate. `quota`: until another gang has its quorum. */
export type SuspensionReason = 'gang' | 'quota';

/** A merge patch that goes with the change of `suspend`. A null annotation is removed. */
export interface JobChanges {
  labels?: Record<string, string>;
  annotations?: Record<string, string | null>;
  spec?: Record<string, unknown>;
}

export function isSuspendedFor({ metadata, spec }: Job, reason: SuspensionReason): boolean {
  return spec?.suspend === true && metadata.annotations?.[SUSPENDED_FOR] === reason;
}

/** Somebody else has resumed it. Call `removeMark`, or their next suspension would pass for Tutti's. */
export function wasResumedByAnother({ metadata, spec }: Job, reason: SuspensionReason): boolean {
  return !spec?.suspend && metadata.annotations?.[SUSPENDED_FOR] === reason;
}

/** Whether another controller decides when it runs, and would undo a suspension. A CronJob never does. */
export function isSuspensionManaged(job: Job): boolean {
  const parent = job.metadata.ownerReferences?.find(({ controller }) => controller);
  const hasParent = parent !== undefined && parent.kind !== 'CronJob';
  return hasParent || isQueuedByKueue(job) || otherManagerOf(job) !== undefined;
}

export function isQueuedByKueue({ metadata }: Job): boolean {
  return metadata.labels?.['kueue.x-k8s.io/queue-name'] !== undefined;
}

/** The controller that stands in for Kubernetes' own Job controller, if any. */
export function otherManagerOf({ spec }: Job): string | undefined {
  return spec?.managedBy === 'kubernetes.io/job-controller' ? undefined : spec?.managedBy;
}

/**
 * The Job controller then deletes its pods, and counts no failure. A Job that is already suspended is left as it is.
 * Like the others here, this throws a conflict if the Job has changed since it was read.
 */
export async function suspendJob(
  client: KubeClient,
  job: Job,
  reason: SuspensionReason,
  { labels, annotations, spec }: JobChanges = {},
): Promise<Job> {
  if (job.spec?.suspend) return job;
  return changeJob(client, job, {
    labels,
    annotations: { ...annotations, [SUSPENDED_FOR]: reason },
    spec: { ...spec, suspend: true },
  });
}

/** Leaves a Job that is not suspended for this reason as it is. */
export async function resumeJob(
  client: KubeClient,
  job: Job,
  reason: SuspensionReason,
  { labels, annotations, spec }: JobChanges = {},
): Promise<Job> {
  if (!isSuspendedFor(job, reason)) return job;
  return changeJob(client, job, {
    labels,
    annotations: { ...annotations, [SUSPENDED_FOR]: null },
    spec: { ...spec, suspend: false },
  });
}

export function removeMark(client: KubeClient, job: Job, { annotations }: JobChanges = {}): Promise<Job> {
  return changeJob(client, job, { annotations: { ...annotations, [SUSPENDED_FOR]: null } });
}

export function changeJob(
  client: KubeClient,
  { metadata }: Job,
  { labels, annotations, spec }: JobChanges,
): Promise<Job> {
  const { resourceVersion } = metadata;
  return client.patch(Jobs, metadata, { metadata: { resourceVersion, labels, annotations }, spec });
}
