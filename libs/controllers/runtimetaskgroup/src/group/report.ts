import { isDeleting } from '@tutti/kube';
import {
  blockedBy,
  type Cause,
  clipMessage,
  type ConditionUpdate,
  findCondition,
  listOf,
  type StatusFields,
} from '@tutti/runtime';
import type { ExecutionMode } from '../api/common.ts';
import type { Group } from '../api/group.ts';
import type { Task } from '../api/task.ts';
import { isExecuting } from '../family/lifecycle.ts';
import { causes, titleOf } from './causes.ts';
import type { Slot } from './slots.ts';

export interface Standing {
  slots: readonly Slot[];
  mode?: ExecutionMode;
  paused: boolean;
  operation?: string;
  /** Something is wrong with the group itself. */
  fault?: Cause;
  orphaned?: Cause;
  refusal?: Cause;
}

type Fields = StatusFields<Group>;

const NO_NODES: Cause = {
  reason: 'NoNodesSelected',
  message: 'No node passes spec.nodeSelector and spec.nodeFilter. The group starts when one does',
};

/** A task's reasons that tell its group nothing, or that the group itself is about to end. */
const PASSING = ['Running', 'WaitingForGroup', 'CommandFailed', 'Paused', 'Orphaned'];

const inState = (slots: readonly Slot[], one: Slot['state'], another = one): Slot[] =>
  slots.filter(({ state }) => state === one || state === another);

const namesOf = (slots: readonly Slot[]): string => listOf(slots.map(({ node }) => node));

/** Zero is left out, as upstream does. */
export function countersOf(slots: readonly Slot[]): Fields {
  const counts: Partial<Record<Slot['state'], number>> = {};
  for (const { state } of slots) counts[state] = (counts[state] ?? 0) + 1;
  return {
    nodes: slots.length || undefined,
    runningNodes: counts.running,
    succeededNodes: counts.succeeded,
    failedNodes: counts.failed,
    invalidNodes: counts.invalid,
    lostNodes: counts.lost,
  };
}

/** Trouble with a task fails the group only once no other task is under way. */
export function errorOf(standing: Standing): Pick<Fields, 'errorReason' | 'errorMessage'> | undefined {
  const { slots, fault } = standing;
  const cause = fault ?? (inState(slots, 'pending', 'running').length > 0 ? undefined : troubleOf(standing));
  if (!cause) return undefined;
  const errorReason = cause.reason === 'TaskFailed' ? 'FailedNodes' : 'InvalidState';
  return { errorReason, errorMessage: clipMessage(cause.message) };
}

function troubleOf({ slots, refusal }: Standing): Cause | undefined {
  const [first, ...others] = [...inState(slots, 'invalid'), ...inState(slots, 'failed')];
  if (first?.cause) {
    const also = others.length > 0 ? `. Also failed or invalid: ${namesOf(others)}` : '';
    return { reason: first.cause.reason, message: first.cause.message + also };
  }
  if (slots.length > 0 && slots.every(({ state }) => state === 'lost'))
    return { reason: 'AllNodesLost', message: `Every selected node has left the cluster: ${namesOf(slots)}` };
  return refusal?.reason === 'NameConflict' ? refusal : undefined;
}

export function conditionsOf(standing: Standing, isDone: boolean): ConditionUpdate[] {
  const lost = standing.slots.filter(({ record }) => record?.nodeLost);
  const type = 'NodesPresent';
  return [
    isDone ? succeeded(countersOf(standing.slots), standing.mode) : notReady(standing),
    lost.length > 0
      ? blockedBy({ reason: 'NodesLost', message: `Left the cluster unfinished: ${namesOf(lost)}` }, type)
      : { type, status: true, reason: 'NoNodeLost', message: 'No selected node has left unfinished' },
  ];
}

export function succeeded(fields: Fields, mode: ExecutionMode | undefined): ConditionUpdate {
  const { nodes = 0, succeededNodes = 0, lostNodes } = fields;
  const message =
    `${mode === 'DryRun' ? 'The dry run succeeded' : 'Succeeded'} on ${succeededNodes} of ${nodes} nodes` +
    (lostNodes ? `; ${lostNodes} left the cluster` : '');
  return { type: 'Ready', status: true, reason: 'Succeeded', message };
}

function notReady(standing: Standing): ConditionUpdate {
  const { slots, fault, refusal, orphaned } = standing;
  const obstacle = fault ?? refusal ?? troubleOf(standing) ?? orphaned ?? (slots.length === 0 && NO_NODES);
  return obstacle ? blockedBy(obstacle) : { type: 'Ready', status: false, ...activityOf(standing) };
}

function activityOf({ slots, paused, operation = '' }: Standing): Cause {
  if (paused) return { reason: 'Paused', message: `Operation ${operation} is paused` };
  const active = inState(slots, 'pending', 'running');
  for (const { task } of active) {
    const wait = task && waitOf(task);
    if (wait) return wait;
  }
  const done = `${inState(slots, 'succeeded').length} of ${slots.length} nodes done`;
  return { reason: 'Running', message: active.length > 0 ? `${done}; running on ${namesOf(active)}` : done };
}

/** What a task that is under way is waiting for, if anything: mostly what it says itself. */
function waitOf(task: Task): Cause | undefined {
  const title = titleOf(task);
  if (isDeleting(task)) {
    const message = `${title} never started, and is made again once it has gone`;
    return isExecuting(task) ? causes.commandRunning([task]) : { reason: 'WaitingForDeletion', message };
  }
  const { reason = 'Running', message = '' } = findCondition(task.status?.conditions, 'Ready') ?? {};
  return PASSING.includes(reason) ? undefined : { reason, message: `${title}: ${message}` };
}
