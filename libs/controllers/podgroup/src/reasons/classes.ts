import type { ReadyClasses } from '@tutti/runtime';

/** Any other reason of `Ready` is `blocked`. */
export const READY_CLASSES: ReadyClasses = {
  healthy: ['Finished', 'MembersPending', 'Running'],
  progressing: ['BackingOff', 'MembersStarting', 'Preempting', 'Requeued', 'Reserving', 'WaitingForMembers'],
  queued: ['Queued', 'WaitingForGates', 'WaitingForQuota', 'WaitingForRoom'],
  suspended: ['JobSuspended'],
  failed: ['Failed'],
};
