import {
  blockedBy,
  type Cause,
  clipMessage,
  type ConditionUpdate,
  findCondition,
  listOf,
  type StatusFields,
} from '@tutti/runtime';
import type { Operation } from '../api/operation.ts';
import type { Slot } from './slots.ts';
import { isOver } from './steps.ts';

type Fields = StatusFields<Operation>;

export interface Standing {
  slots: readonly Slot[];
  paused: boolean;
  /** Something is wrong with the Operation itself. */
  fault?: Cause;
  /** Another Operation has its nodes. */
  rival?: Cause;
  refusal?: Cause;
}

/** A group's reasons that its Operation is about to end. */
const PASSING = ['Paused', 'Orphaned', 'WaitingForOperation', 'SpecChanged'];
/** Those that need no Warning. */
const ORDINARY = /^(Running|Draining|WaitingFor.*)$/;

const inState = (slots: readonly Slot[], ...states: Slot['state'][]): Slot[] =>
  slots.filter(({ state }) => states.includes(state));

/** Zero is left out, as upstream does. */
export function countersOf(slots: readonly Slot[]): Fields {
  const count = (state: Slot['state']): number | undefined => inState(slots, state).length || undefined;
  return {
    groups: slots.length || undefined,
    runningGroups: count('running'),
    succeededGroups: count('succeeded'),
    failedGroups: count('failed'),
    invalidGroups: count('invalid'),
  };
}

/** Trouble with a group fails the Operation only once no other group is under way. */
export function errorOf(standing: Standing): Pick<Fields, 'errorReason' | 'errorMessage'> | undefined {
  const { slots, fault } = standing;
  const cause = fault ?? (inState(slots, 'pending', 'running').length > 0 ? undefined : troubleOf(standing));
  if (!cause) return undefined;
  const hasFailed = !fault && inState(slots, 'invalid').length === 0 && inState(slots, 'failed').length > 0;
  // The misspelt reason is part of the API.
  return {
    errorReason: hasFailed ? 'FailedReplics' : 'InvalidState',
    errorMessage: clipMessage(cause.message),
  };
}

function troubleOf({ slots, refusal }: Standing): Cause | undefined {
  const [first] = [...inState(slots, 'invalid'), ...inState(slots, 'failed')];
  if (first) return first.cause;
  if (slots.length > 0 && slots.every(({ state }) => state === 'skipped'))
    return { reason: 'AllNodesLost', message: 'Every node of the plan has left the cluster' };
  return refusal?.reason === 'NameConflict' ? refusal : undefined;
}

function lostNodesOf({ plan = [] }: Fields): string[] {
  return [...new Set(plan.flatMap(({ lostNodes = [] }) => lostNodes))];
}

export function conditionsOf(standing: Standing, fields: Fields): ConditionUpdate[] {
  const lost = lostNodesOf(fields);
  const type = 'NodesPresent';
  return [
    fields.completionTime ? succeeded(fields) : notReady(standing),
    lost.length > 0
      ? blockedBy({ reason: 'NodesLost', message: `Left the cluster unfinished: ${listOf(lost)}` }, type)
      : { type, status: true, reason: 'NoNodeLost', message: 'No planned node has left unfinished' },
  ];
}

export function succeeded(fields: Fields): ConditionUpdate {
  const { groups = 0, succeededGroups = 0, executionMode } = fields;
  const lost = lostNodesOf(fields);
  const message =
    groups === 0
      ? 'There was nothing to do'
      : `${executionMode === 'DryRun' ? 'The dry run succeeded' : 'Succeeded'} in ${succeededGroups} of ${groups} groups` +
        (lost.length > 0 ? `; left the cluster: ${listOf(lost)}` : '');
  return { type: 'Ready', status: true, reason: 'Succeeded', message };
}

function notReady(standing: Standing): ConditionUpdate {
  const { slots, paused, fault, rival, refusal } = standing;
  const obstacle = fault ?? refusal ?? rival ?? troubleOf(standing);
  if (obstacle) return blockedBy(obstacle);
  const unready = { type: 'Ready', status: false };
  if (paused)
    return { ...unready, reason: 'Paused', message: 'Nothing further starts while spec.paused is set' };

  const planned = slots.filter(({ step }) => step);
  const index = planned.findIndex(({ step }) => step && !isOver(step));
  const { step, group } = planned[index] ?? {};
  if (!step) return { ...unready, reason: 'Running', message: 'No step is left' };
  const title = `Step ${index + 1} of ${planned.length} (${step.name})`;
  const { reason, message = '' } = findCondition(group?.status?.conditions, 'Ready') ?? {};
  if (!reason || PASSING.includes(reason))
    return { ...unready, reason: 'Running', message: `${title} is starting` };
  return { ...unready, reason, message: `${title}: ${message}`, warn: !ORDINARY.test(reason) };
}
