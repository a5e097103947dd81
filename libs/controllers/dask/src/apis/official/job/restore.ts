// What becomes of a job that comes back from a backup.
import { isDeleting, type Pod } from '@tutti/kube';
import { APPROVED_ANNOTATION, type ConditionUpdate, Problem } from '@tutti/runtime';
import { misdirectedFrom } from '../../../engine/scheduler/address.ts';
import type { DaskJob } from '../kinds.ts';
import { schedulerNameOf } from '../translate.ts';
import { isGated } from './gate.ts';
import { type JobPlan, type JobState, planEnded, planHeld } from './plan.ts';
import { ENDED_EARLIER, HELD, isEnd, RESTORED, type Run } from './record.ts';

/** Kept while the job waits, also when `Ready` tells of a suspension or an invalid spec. */
export const NOT_APPROVED: ConditionUpdate = {
  type: RESTORED,
  status: true,
  reason: HELD,
  message: `It may have run before it was restored, and starts no runner without the annotation ${APPROVED_ANNOTATION}=true`,
};

export const APPROVED: ConditionUpdate = {
  type: RESTORED,
  status: true,
  reason: 'Approved',
  message: 'It was restored, and has been approved to run from the beginning',
};

/** The status of a job that had ended before its backup. */
export function planEndedEarlier(job: DaskJob, earlier: Run): JobPlan {
  const { state, retries, startTime, endTime, reason, message } = earlier;
  const plan = planEnded({
    ...job,
    status: {
      ...{ jobStatus: isEnd(state) ? state : undefined, retries, startTime, endTime },
      conditions: reason && message ? [{ type: 'Failed', status: 'True', reason, message }] : [],
    },
  });
  const told =
    'It had ended before it was restored. To run it again, delete it and create it from a manifest with only its name and spec';
  return {
    ...plan,
    conditions: [...plan.conditions, { type: RESTORED, status: true, reason: ENDED_EARLIER, message: told }],
  };
}

/**
 * Whether the job goes on with a runner that was restored with it. The restore has started that one again, and
 * stopping it halfway would undo nothing.
 */
export function followsRunner({ job, spec, cluster, runner }: JobState, earlier: Run): boolean {
  // A gated one was backed up before the job was, which has started since.
  if (!runner || isDeleting(runner) || isGated(runner)) return false;
  // With no cluster the job may well have ended, and only a sidecar kept the pod in the backup.
  if (earlier.state === 'Unknown' && !cluster) return false;
  return !misdirectedFrom(job, schedulerNameOf(job), spec.job.spec)(runner.spec);
}

export function runnerRestarted(runner: Pod): ConditionUpdate {
  const message =
    `The job was running when it was backed up, and the restore has started pod ${runner.metadata.name} ` +
    'from the beginning. Delete or suspend the job if that must not run twice';
  return { type: RESTORED, status: true, reason: 'RunnerRestarted', message, warn: true };
}

export function planAwaitingApproval(job: DaskJob, earlier: Run): JobPlan {
  const message =
    `The job was restored from a backup, and ${earlier.state === 'Started' ? 'had started' : 'may have run'} ` +
    `before. Delete it, or run it from the beginning: kubectl annotate daskjob ${job.metadata.name} ${APPROVED_ANNOTATION}=true`;
  return planHeld(job, new Problem('WaitingForApproval', message));
}
