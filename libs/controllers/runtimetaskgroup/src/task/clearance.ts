import { isDeleting, type KubeObject } from '@tutti/kube';
import { type Cause, controllerOf, Problem, refersTo } from '@tutti/runtime';
import { type ExecutionMode, executionMode } from '../api/common.ts';
import { type Group, RuntimeTaskGroups } from '../api/group.ts';
import type { Operation } from '../api/operation.ts';
import type { Task } from '../api/task.ts';
import { declaredMode, GROUP_ANNOTATION, hasOperationLabels } from '../family/mode.ts';
import { sameWork } from '../family/signature.ts';
import { describeWindow, isOpen } from '../family/window.ts';
import { blueprintOf } from '../group/blueprint.ts';
import { inherit } from '../group/parent.ts';
import { specChangeOf } from '../operation/signature.ts';
import { turnOf } from '../operation/steps.ts';

/** On the topmost object of a family that is older than the agent's installation, it lets the work go on. */
const APPROVED_ANNOTATION = 'tutti.operator/approved';

/** A task and what its owner references name, whatever their uids. */
export interface Lineage {
  task: Task;
  group?: Group;
  operation?: Operation;
}

/** Why a task does not start its next command. */
export interface Hold extends Cause {
  /** It shows as paused, and its parents know that no command of it will start. */
  pauses?: boolean;
  /** Somebody has to act. */
  warn?: boolean;
  requeueAfterMs?: number;
}

export function groupNameOf(task: Task): string | undefined {
  const owner = controllerOf(task);
  return owner && refersTo(owner, RuntimeTaskGroups) ? owner.name : undefined;
}

const stopped = (reason: string, message: string): Hold => ({ reason, message, pauses: true, warn: true });

/** The mode in which the task's family lets it run now. Losing a parent never gives one. */
export function clearanceOf({ task, group, operation }: Lineage): ExecutionMode | Hold {
  if (isDeleting(task)) return { reason: 'Deleting', message: 'The task is being deleted', pauses: true };
  const name = groupNameOf(task) ?? task.metadata.annotations?.[GROUP_ANNOTATION];
  const stamp = declaredMode(task);
  if (name === undefined && !hasOperationLabels(task)) {
    const unknown = stopped('UnknownExecutionMode', 'The execution mode is not Auto, Controlled or DryRun');
    return executionMode.safeParse(stamp ?? 'Auto').data ?? unknown;
  }

  const title = name === undefined ? 'a group' : `group ${name}`;
  if (!group || group.metadata.uid !== controllerOf(task)?.uid || isDeleting(group))
    return stopped('Orphaned', `The task was made for ${title}, and starts nothing until a group adopts it`);
  const { mode, paused, fault, orphaned } = inherit(group, operation);
  const blueprint = blueprintOf(group);
  const problem = orphaned ?? fault ?? (operation && specChangeOf(operation));
  if (problem) return stopped(problem.reason, problem.message);
  if (blueprint instanceof Problem) return stopped(blueprint.reason, `In ${title}: ${blueprint.message}`);
  if (paused)
    return {
      reason: 'Paused',
      message: `Operation ${operation?.metadata.name ?? ''} is paused`,
      pauses: true,
    };
  if (
    operation &&
    hasOperationLabels(group) &&
    turnOf(operation.status?.plan)?.groupUid !== group.metadata.uid
  )
    return {
      reason: 'WaitingForOperation',
      message: `Operation ${operation.metadata.name} has not given ${title} its turn`,
      pauses: task.status?.startTime !== undefined,
    };

  const { completionTime, progress = [] } = group.status ?? {};
  const isWanted =
    mode !== undefined &&
    (stamp ?? mode) === mode &&
    !completionTime &&
    blueprint.selector.matches(task.metadata.labels) &&
    sameWork(task.spec?.commands, blueprint.spec.template.spec.commands);
  if (!isWanted) return stopped('InvalidTask', `The task is not one that ${title} wants`);
  // Until then it could vanish unseen, and be made again.
  if (!progress.some(({ taskUid }) => taskUid === task.metadata.uid))
    return { reason: 'WaitingForGroup', message: `The task is not on the record of ${title}` };
  return mode;
}

/** An unfinished object from before the agent may be long forgotten, and was written when nothing ran it. */
export function ageHold({ task, group, operation }: Lineage, installedAt: string): Hold | undefined {
  const family = [operation, group, task].filter((member) => member !== undefined);
  const [top = task] = family;
  const isOlder = ({ metadata }: KubeObject): boolean =>
    Date.parse(metadata.creationTimestamp) < Date.parse(installedAt);
  if (!family.some(isOlder) || top.metadata.annotations?.[APPROVED_ANNOTATION] === 'true') return undefined;
  const command = `kubectl annotate ${top.kind.toLowerCase()} ${top.metadata.name} ${APPROVED_ANNOTATION}=true`;
  return stopped(
    'WaitingForApproval',
    `The work is older than the agent's installation. To let it run: ${command}`,
  );
}

export function stepHold({ metadata, spec }: Task, number: number, command: string): Hold | undefined {
  if ((spec?.approvedCommands ?? 0) >= number) return undefined;
  const patch = `kubectl patch runtimetask ${metadata.name} --type=merge -p '{"spec":{"approvedCommands":${number}}}'`;
  return {
    reason: 'WaitingForApproval',
    message: `To run command ${number} (${command}): ${patch}`,
    pauses: true,
  };
}

/** For a task that has not started. */
export function windowHold({ group, operation }: Lineage, now: Date): Hold | undefined {
  for (const window of [operation?.spec?.maintenanceWindow, group?.spec?.maintenanceWindow]) {
    if (!window) continue;
    const open = isOpen(window, now);
    if (open === undefined)
      return stopped(
        'InvalidSpec',
        `maintenanceWindow.timeZone: ${JSON.stringify(window.timeZone)} is no known zone`,
      );
    if (open) continue;
    const message = `The maintenance window is ${describeWindow(window)}`;
    return { reason: 'WaitingForWindow', message, requeueAfterMs: 60_000 - (now.getTime() % 60_000) };
  }
  return undefined;
}
