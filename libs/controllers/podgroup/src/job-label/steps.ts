// A template takes the group label and the gate only while its Job is suspended and has no start time. Each step
// towards that is one write to the Job, and follows from the Job alone, so a new manager goes on where the last stopped.
import { isDeleting, type Job } from '@tutti/kube';
import { findCondition } from '@tutti/runtime';
import {
  isQueuedByKueue,
  isSuspendedFor,
  otherManagerOf,
  SUSPENDED_FOR,
  wasResumedByAnother,
} from '../job-suspension.ts';
import { hasEnded } from '../jobs.ts';
import {
  asksForGang,
  gangValueOf,
  isInState,
  isPrepared,
  templateAsksForGang,
  wasPrepared,
} from './labels.ts';

export type Step =
  /** If its pods allow it: see `judgeRunningJob`. */
  | { action: 'suspend' }
  | { action: 'clearStartTime' }
  /** With `thenResume`, its user's suspension becomes Tutti's. */
  | { action: 'prepare'; thenResume: boolean }
  /** Once the pods of the earlier template have gone. */
  | { action: 'resume' }
  /** The user has taken the label back. */
  | { action: 'abandon' }
  /** Somebody else has resumed it. */
  | { action: 'removeMark' }
  | { action: 'noteRevert' }
  | { action: 'skip'; because: string }
  | { action: 'rejectValue'; value: string };

export function nextStep(job: Job): Step | undefined {
  if (isDeleting(job) || hasEnded(job)) return undefined;
  if (wasResumedByAnother(job, 'gang')) return { action: 'removeMark' };
  const isHeld = isSuspendedFor(job, 'gang');
  if (!asksForGang(job)) return isHeld ? { action: 'abandon' } : checkValue(job);

  const because = obstacleOf(job);
  if (because) return isInState(job, 'skipped') ? undefined : { action: 'skip', because };

  const prepare: Step = { action: 'prepare', thenResume: asksToBeResumed(job) };
  if (isPrepared(job)) {
    if (!isInState(job, isHeld ? 'resuming' : 'prepared')) return prepare;
    return isHeld && hasStopped(job) ? { action: 'resume' } : undefined;
  }
  if (!job.spec?.suspend) {
    const mayBeStalled = templateAsksForGang(job) && !job.status?.active;
    return isInState(job, 'skipped') && !mayBeStalled ? undefined : { action: 'suspend' };
  }

  // Kueue restores the template again and again for as long as a Job is evicted. Mending it must wait for the resume.
  if (wasPrepared(job)) return { action: 'noteRevert' };
  if (!isHeld && (isInState(job, 'reverted') || job.status?.active)) return undefined;
  return job.status?.startTime ? { action: 'clearStartTime' } : prepare;
}

function checkValue(job: Job): Step | undefined {
  const value = gangValueOf(job) ?? 'false';
  const needsWarning = value !== 'false' && !isInState(job, 'invalid') && !wasPrepared(job);
  return needsWarning ? { action: 'rejectValue', value } : undefined;
}

function obstacleOf(job: Job): string | undefined {
  const managedBy = otherManagerOf(job);
  if (managedBy)
    return `${managedBy} manages it, and may run it where nothing removes the gate. The label counts in the cluster that runs its pods`;
  if (job.spec?.template.spec?.nodeName)
    return 'its template has a nodeName, and such pods take no scheduling gate. Use a nodeSelector instead';
  return undefined;
}

/** Only once, so that a later suspension stands. Never ahead of Kueue, which suspends a Job until it has quota. */
function asksToBeResumed(job: Job): boolean {
  return (
    gangValueOf(job) === 'resume' &&
    job.spec?.suspend === true &&
    !isInState(job, 'prepared', 'resuming', 'reverted', 'skipped') &&
    !isQueuedByKueue(job) &&
    job.metadata.annotations?.[SUSPENDED_FOR] === undefined
  );
}

/** Until the Job controller says so, it may still be making pods from the earlier template. */
function hasStopped({ status }: Job): boolean {
  return findCondition(status?.conditions, 'Suspended')?.status === 'True' && !status?.active;
}
