import type { ReadyClasses } from '@tutti/runtime';

/** Any other reason of `Ready` is `blocked`. */
export const READY_CLASSES: ReadyClasses = {
  healthy: ['Succeeded'],
  progressing: [
    'Deleting',
    'Draining',
    'Running',
    'WaitingForAgent',
    'WaitingForCommand',
    'WaitingForDeletion',
    'WaitingForGroup',
    'WaitingForHealth',
    'WaitingForKubelet',
    'WaitingForNode',
    'WaitingForNodes',
    'WaitingForOperation',
  ],
  suspended: ['Paused', 'WaitingForApproval', 'WaitingForExpiry', 'WaitingForWindow'],
  failed: ['AllNodesLost', 'GroupLost', 'UpgradeNotApplied'],
};
