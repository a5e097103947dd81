import type { KubeObject } from '@tutti/kube';

export const RESTORE_LABEL = 'velero.io/restore-name';

/** Velero puts these on all that it restores. They say nothing true of a child that is made later. */
export const RESTORE_LABELS: readonly string[] = [RESTORE_LABEL, 'velero.io/backup-name'];

/**
 * Set to `true`, it lets work run that is held because it may have run before, as after a restore. A controller removes
 * it when it records the run, so that no later backup has it.
 */
export const APPROVED_ANNOTATION = 'tutti.operator/approved';

/** Whether Velero made this object from a backup, however long ago. Other tools may leave no sign. */
export function isRestored({ metadata }: KubeObject): boolean {
  return metadata.labels?.[RESTORE_LABEL] !== undefined;
}
