import type { ReadyClasses } from '@tutti/runtime';

/** Any other reason of `Ready` is `blocked`. */
export const READY_CLASSES: ReadyClasses = {
  healthy: ['MastersReady', 'ServersReady', 'WorkersReady'],
  progressing: [
    'Deleting',
    'DeploymentPending',
    'MastersNotReady',
    'Scaling',
    'ServersNotReady',
    'Upgrading',
    'WaitingForIdle',
    'WaitingForSchema',
    'WorkersNotReady',
  ],
  suspended: ['Paused'],
};
