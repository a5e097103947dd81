import type { ReadyClasses } from '@tutti/runtime';

/** Any other reason of `Ready` is `blocked`. */
export const READY_CLASSES: ReadyClasses = {
  healthy: ['Running', 'Succeeded'],
  progressing: [
    'BackingOff',
    'ClusterStarting',
    'Deleting',
    'GangStarting',
    'LeavingNodes',
    'Retiring',
    'RollingOut',
    'RunnerStarting',
    'SchedulerEditWaiting',
    'SchedulerMissing',
    'SchedulerStarting',
    'WaitingForScheduler',
    'WorkersStarting',
  ],
  queued: ['WaitingForGang'],
  suspended: ['Suspended', 'WaitingForApproval'],
  failed: ['BackoffLimitExceeded', 'DeadlineExceeded', 'RunnerDeleted', 'RunnerFailed'],
};
