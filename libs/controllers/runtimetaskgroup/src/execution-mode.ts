import { isDeleting } from '@tutti/kube';
import { Problem } from '@tutti/runtime';
import { type ExecutionMode, executionMode } from './api/common.ts';
import type { Group } from './api/group.ts';
import { type Operation, Operations } from './api/operation.ts';
import type { Task } from './api/task.ts';
import { GROUP_ANNOTATION, hasOperationLabels, ownerOf } from './metadata.ts';

/** The mode of a task's group, for a task without `spec.executionMode`, which cannot be added later. */
export const INHERITED_MODE_ANNOTATION = 'tutti.operator/inherited-mode';

/** The mode written on a task. It is text, since it may have been stored before any check. */
export function declaredMode({ spec, metadata }: Task): string | undefined {
  return spec?.executionMode ?? metadata.annotations?.[INHERITED_MODE_ANNOTATION];
}

/** Undefined when only the task's former group knew the mode: it may have been a dry run. */
export function modeOfOrphan(orphan: Task): string | undefined {
  const madeByParent = hasOperationLabels(orphan) || GROUP_ANNOTATION in (orphan.metadata.annotations ?? {});
  return declaredMode(orphan) ?? (madeByParent ? undefined : ('Auto' satisfies ExecutionMode));
}

/** What a group takes from its Operation, or from having none. */
export interface Inheritance {
  /** Undefined while it cannot be known. */
  mode?: ExecutionMode;
  paused: boolean;
  /** The Operation's name, for the status. */
  operation?: string;
  /** The Operation is going or gone: the group waits. */
  orphaned?: Problem;
  /** A mode is unknown, or the two differ: the group fails. */
  problem?: Problem;
}

/** `operation` is the object under the name in the group's owner reference, whatever its uid. */
export function inherit(group: Group, operation: Operation | undefined): Inheritance {
  const reference = ownerOf(group, Operations);
  const name = reference?.name ?? group.status?.operation;
  const own = executionMode.optional().safeParse(group.spec?.executionMode ?? group.status?.executionMode);
  if (!own.success) {
    const message = 'The execution mode of the group is not Auto, Controlled or DryRun';
    return { paused: false, operation: name, problem: new Problem('UnknownExecutionMode', message) };
  }
  const mode = own.data;
  if (name === undefined && !hasOperationLabels(group)) return { mode: mode ?? 'Auto', paused: false };

  if (!operation || operation.metadata.uid !== reference?.uid) {
    const message =
      `The group was made for ${name === undefined ? 'an Operation' : `Operation ${name}`}, which no longer ` +
      'owns it. It starts nothing until an Operation with the same mode does';
    const paused = Boolean(group.status?.paused);
    return { mode, paused, operation: name, orphaned: new Problem('Orphaned', message) };
  }

  const title = `Operation ${operation.metadata.name}`;
  const inherited = {
    mode,
    // Upstream copies the spec's value into the status, and leaves a false one out of the spec.
    paused: operation.spec?.paused ?? operation.status?.paused ?? false,
    operation: name,
    orphaned: isDeleting(operation) ? new Problem('Orphaned', `${title} is being deleted`) : undefined,
  };
  const written: string = operation.spec?.executionMode ?? '';
  const theirs = executionMode.safeParse(written || 'Auto').data;
  if (!theirs) {
    const message = `${title} has the execution mode ${JSON.stringify(written)}, not Auto, Controlled or DryRun`;
    return { ...inherited, problem: new Problem('UnknownExecutionMode', message) };
  }
  if (mode && mode !== theirs) {
    const message = `The group's execution mode is ${mode}, but that of ${title} is ${theirs}`;
    return { ...inherited, problem: new Problem('ExecutionModeMismatch', message) };
  }
  return { ...inherited, mode: theirs };
}
