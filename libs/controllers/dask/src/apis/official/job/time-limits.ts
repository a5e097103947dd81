// activeDeadlineSeconds and ttlSecondsAfterFinished, which work as on a Job.
import { formatTime } from '@tutti/kube';
import { findCondition } from '@tutti/runtime';
import { type DaskJob, type JobSpec, ttlSecondsAfterFinished } from '../kinds.ts';

/** When the deadline's clock started. Tutti 0.1.0 and the upstream operator did not store it. */
export function activationTimeOf({ metadata, status = {} }: DaskJob, now: number): string {
  if (status.activationTime) return status.activationTime;
  if (!status.clusterName) return formatTime(new Date(now));
  return findCondition(status.conditions, 'Suspended')?.lastTransitionTime ?? metadata.creationTimestamp;
}

/** Milliseconds until the job has been active for too long. Undefined while no deadline runs. */
export function untilDeadline(job: DaskJob, spec: JobSpec, now: number): number | undefined {
  if (spec.suspend || spec.activeDeadlineSeconds === undefined) return undefined;
  return Date.parse(activationTimeOf(job, now)) + spec.activeDeadlineSeconds * 1000 - now;
}

/** Milliseconds until a job that has ended is to be deleted. The rest of its spec need not be valid. */
export function untilExpiry({ spec, status }: DaskJob, now: number): number | undefined {
  const seconds = ttlSecondsAfterFinished.safeParse(spec?.ttlSecondsAfterFinished).data;
  const outcome = status?.jobStatus === 'Successful' ? 'Complete' : 'Failed';
  const ended = status?.endTime ?? findCondition(status?.conditions, outcome)?.lastTransitionTime;
  return seconds === undefined || !ended ? undefined : Date.parse(ended) + seconds * 1000 - now;
}
