import { isDeleting, type OwnerReference } from '@tutti/kube';
import { controllerOf, Problem, refersTo } from '@tutti/runtime';
import { type ExecutionMode, executionMode } from '../api/common.ts';
import type { Group } from '../api/group.ts';
import { type Operation, Operations } from '../api/operation.ts';
import { hasOperationLabels } from '../family/mode.ts';

/** What a group takes from its Operation, or from having none. */
export interface Inheritance {
  /** Undefined while it cannot be known. */
  mode?: ExecutionMode;
  paused: boolean;
  /** The name to remember. */
  operation?: string;
  /** The Operation is going or gone: the group waits. */
  orphaned?: Problem;
  /** The modes do not make sense: the group fails. */
  fault?: Problem;
}

export function operationReference(group: Group): OwnerReference | undefined {
  const reference = controllerOf(group);
  return reference && refersTo(reference, Operations) ? reference : undefined;
}

/** `operation` is the object under the name in the group's owner reference, whatever its uid. */
export function inherit(group: Group, operation: Operation | undefined): Inheritance {
  const reference = operationReference(group);
  const name = reference?.name ?? group.status?.operation;
  const own = executionMode.optional().safeParse(group.spec?.executionMode ?? group.status?.executionMode);
  if (!own.success) {
    const message = 'The execution mode of the group is not Auto, Controlled or DryRun';
    return { paused: false, operation: name, fault: new Problem('UnknownExecutionMode', message) };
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
    return { ...inherited, fault: new Problem('UnknownExecutionMode', message) };
  }
  if (mode && mode !== theirs) {
    const message = `The group's execution mode is ${mode}, but that of ${title} is ${theirs}`;
    return { ...inherited, fault: new Problem('ExecutionModeMismatch', message) };
  }
  return { ...inherited, mode: theirs };
}
