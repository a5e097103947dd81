import { isDeleting, type KubeObject } from '@tutti/kube';
import { blockedBy, type Cause, type ConditionUpdate, controllerOf } from '@tutti/runtime';
import type { Task } from '../api/task.ts';
import { causes } from '../group/causes.ts';
import { type Run, stateOf } from './lifecycle.ts';

/**
 * On a parent, it waits for running commands. On a child it also keeps the outcome readable until the parent
 * has recorded it, and it is all that waits in a foreground deletion, which deletes children first.
 */
export const FINALIZER = 'tutti.operator/unfinished-work';

/**
 * Whether a child needs the finalizer, given that its parent's record of it is up to date.
 * `tracked`: a parent that has not ended owns it. `busy`: a command of its own may be running.
 */
export function needsFinalizer(child: Run, { tracked, busy }: { tracked: boolean; busy: boolean }): boolean {
  if (isDeleting(child)) return busy;
  if (tracked) return stateOf(child) !== 'Succeeded';
  // With an owner that is going or gone, its own deletion is about to follow.
  return busy && controllerOf(child) !== undefined;
}

/** The Ready condition of a parent that is being deleted and still has finalizers. */
export function whileDeleting({ metadata }: KubeObject, busy: Task[], refusal?: Cause): ConditionUpdate {
  const obstacle = refusal ?? (busy.length > 0 ? causes.commandRunning(busy) : undefined);
  const message = `Deletion waits for the finalizers ${metadata.finalizers?.join(', ') ?? ''}`;
  return obstacle ? blockedBy(obstacle) : { type: 'Ready', status: false, reason: 'Deleting', message };
}
