import { isDeleting, type KubeObject } from '@tutti/kube';
import type * as z from 'zod';
import type { phase, runStatus } from './api/common.ts';

export type RunStatus = z.infer<z.ZodObject<typeof runStatus>>;

/** An Operation, a group or a task. */
export type Run = KubeObject & { status?: RunStatus };

type Phase = z.infer<typeof phase>;
export type RunState = Exclude<Phase, 'Deleted' | 'Paused'>;

export function hasError({ status }: Pick<Run, 'status'>): boolean {
  return Boolean(status?.errorReason) || Boolean(status?.errorMessage);
}

/** How a parent counts a child. The child's own `phase` is for people, and may lag. */
export function stateOf(run: Pick<Run, 'status'>): RunState {
  if (hasError(run)) return 'Failed';
  if (run.status?.completionTime) return 'Succeeded';
  return run.status?.startTime ? 'Running' : 'Pending';
}

export function phaseOf(run: Run): Phase {
  if (isDeleting(run)) return 'Deleted';
  const state = stateOf(run);
  return run.status?.paused && (state === 'Running' || state === 'Pending') ? 'Paused' : state;
}

/** Whether a command may be running. A task that stops between two commands sets `paused`. */
export function isExecuting(run: Run): boolean {
  return stateOf(run) === 'Running' && !run.status?.paused;
}

/** The Event for a change of `paused`, if there is one. */
export function pauseEvent(run: Run, paused: boolean): { reason: string; message: string } | undefined {
  if (paused === Boolean(run.status?.paused)) return undefined;
  const kind = run.kind as 'Operation' | 'RuntimeTaskGroup' | 'RuntimeTask';
  return paused
    ? { reason: `${kind}Paused`, message: 'Paused: nothing further starts' }
    : { reason: `${kind}Restarted`, message: 'No longer paused' };
}
