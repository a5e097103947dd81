import type { ReasonGroup } from '@tutti/runtime';

export const JOBS: ReasonGroup = {
  title: 'Jobs',
  kinds: ['DaskJob'],
  intro:
    "A job whose [cluster cannot start](../controllers/dask-jobs.md#a-cluster-that-cannot-start) fails with the reason of that fault, such as `ImagePullBackOff`. The condition `Failed` is then true, and the job has failed for good, whatever that reason's class.",
  entries: [
    {
      reasons: ['ClusterStarting'],
      on: ['Ready'],
      meaning: "Tutti is creating the job's cluster.",
      action: 'Wait.',
    },
    {
      reasons: ['RunnerStarting'],
      on: ['Ready'],
      meaning: 'The runner pod is about to be created, or is not running yet.',
      action: 'Wait. The reason changes if the pod has a fault.',
    },
    {
      reasons: ['BackingOff'],
      on: ['Ready'],
      meaning:
        'The last runner has failed, and the job [waits before its next retry](../controllers/dask-jobs.md#retries). The message has the time and the cause.',
      action: "Wait, or read the failed runner's log.",
    },
    {
      reasons: ['Suspended'],
      on: ['Ready', 'Suspended'],
      meaning: '`spec.suspend` is true, so the job has no runner and no cluster.',
      action: 'Set `spec.suspend` to false to start the job from the beginning.',
    },
    {
      reasons: ['WaitingForApproval'],
      on: ['Ready', 'Event'],
      meaning:
        'The job was [restored from a backup](../controllers/restores.md#daskjob), and may have run before.',
      action:
        'Delete the job, or run it from the beginning with `kubectl annotate daskjob NAME tutti.operator/approved=true`.',
    },
    {
      reasons: ['ClusterDeleted'],
      on: ['Ready', 'Event'],
      meaning:
        "The job's cluster has an `idleTimeout` and has been deleted, by that timeout or by hand. The runner goes on without it.",
      action:
        'If the runner no longer needs Dask, let it finish. Otherwise raise `idleTimeout`, and suspend and resume the job.',
    },
    {
      reasons: ['Succeeded'],
      on: ['Ready', 'Complete'],
      meaning: 'The runner has succeeded. Tutti deletes the cluster, and keeps the runner for its log.',
      action: 'Nothing.',
    },
    {
      reasons: ['RunnerFailed'],
      on: ['Ready', 'Failed', 'Event'],
      meaning:
        'The runner has failed. The message has its exit code. If the job has retries left, `BackingOff` follows.',
      action: "Read the runner's log, and create the job again. To have it retried, set `spec.backoffLimit`.",
    },
    {
      reasons: ['RunnerDeleted'],
      on: ['Ready', 'Failed', 'Event'],
      meaning:
        'The runner was deleted before Tutti saw it end. That counts as a failure, whatever its exit code.',
      action: 'Create the job again. To have it retried after an eviction, set `spec.backoffLimit`.',
    },
    {
      reasons: ['BackoffLimitExceeded'],
      on: ['Ready', 'Failed', 'Event'],
      meaning: 'The runner has failed, and its retries or restarts are used up.',
      action:
        'Remove the cause in the message, and create the job again. With `restartPolicy: Never`, failed runners keep their logs.',
    },
    {
      reasons: ['DeadlineExceeded'],
      on: ['Ready', 'Failed', 'Event'],
      meaning:
        'The job was active for longer than `spec.activeDeadlineSeconds`. The message says what it was waiting for, if anything.',
      action: 'Remove that cause or raise the deadline, and create the job again.',
    },
    {
      reasons: ['NotComplete', 'NotFailed', 'NotSuspended'],
      on: ['Complete', 'Failed', 'Suspended'],
      class: 'info',
      meaning: 'The condition of that name is false.',
      action: 'Nothing.',
    },
    {
      reasons: ['NotApproved'],
      on: ['Restored'],
      class: 'warning',
      meaning: 'The job was restored, and starts no runner until you approve it.',
      action: 'See `WaitingForApproval`.',
    },
    {
      reasons: ['Approved'],
      on: ['Restored'],
      class: 'info',
      meaning: 'The job was restored, and you have approved it to run from the beginning.',
      action: 'Nothing.',
    },
    {
      reasons: ['EndedEarlier'],
      on: ['Restored'],
      class: 'info',
      meaning: 'The job had ended before it was restored, so it does not run again.',
      action: 'To run it again, delete it and create it from a manifest that has only its name and spec.',
    },
    {
      reasons: ['RunnerRestarted'],
      on: ['Restored', 'Event'],
      class: 'warning',
      meaning:
        'The job was running when it was backed up, and the restore has started its runner from the beginning.',
      action: 'Delete or suspend the job if its work must not run twice.',
    },
  ],
};
