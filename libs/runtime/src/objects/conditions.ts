import { isDeepStrictEqual } from 'node:util';
import type { KubeObject } from '@tutti/kube';
import type { CommonStatus, Condition } from '../kinds/schemas.ts';
import type { Cause } from './problem.ts';

const MAX_MESSAGE_LENGTH = 1024;

export interface ConditionUpdate {
  type: string;
  /** Undefined for `Unknown`. */
  status: boolean | undefined;
  /** CamelCase. */
  reason: string;
  message: string;
  /** Also records a Warning Event whenever this reason or message first appears. */
  warn?: boolean;
}

/** The condition, `Ready` unless named, that is false because of a problem. */
export function blockedBy({ reason, message }: Cause, type = 'Ready'): ConditionUpdate {
  return { type, status: false, reason, message, warn: true };
}

/** False for a reason that time will mend. */
export function pending(reason: string, message: string, type = 'Ready'): ConditionUpdate {
  return { type, status: false, reason, message };
}

export function findCondition<C extends { type: string }>(
  conditions: readonly C[] | undefined,
  type: string,
): C | undefined {
  // Another operator's CRD may have let a null be stored.
  return conditions?.find((condition: C | null) => condition?.type === type);
}

/** Conditions of other types stay, the order holds, and a transition time moves only with the status. */
export function mergeConditions(
  previous: readonly Condition[],
  updates: readonly ConditionUpdate[],
  observedGeneration: number | undefined,
  now: string,
): Condition[] {
  const merged = new Map(previous.map((condition) => [condition.type, condition]));
  for (const { type, status: truth, reason, message } of updates) {
    const status = truth === undefined ? 'Unknown' : truth ? 'True' : 'False';
    const old = findCondition(previous, type);
    const lastTransitionTime = (old?.status === status && old.lastTransitionTime) || now;
    merged.set(type, {
      type,
      status,
      reason,
      message: clipMessage(message),
      lastTransitionTime,
      observedGeneration,
    });
  }
  return [...merged.values()];
}

type WithConditions = KubeObject & { status?: CommonStatus };

/** Whether two versions of an object are the same, but for the text of their conditions. */
export function isSameInSubstance(a: WithConditions, b: WithConditions): boolean {
  const substance = ({ metadata, status, ...body }: WithConditions): unknown => ({
    body,
    // Without a status subresource, the generation rises with each status write.
    metadata: { ...metadata, resourceVersion: undefined, generation: undefined, managedFields: undefined },
    status: { ...status, conditions: status?.conditions?.map(({ message, ...others }) => others) },
  });
  return isDeepStrictEqual(substance(a), substance(b));
}

/** Whether an update changed the text of a condition and nothing else. */
export function isMerelyReworded(previous: WithConditions, current: WithConditions): boolean {
  const messages = ({ status }: WithConditions): unknown => status?.conditions?.map(({ message }) => message);
  return !isDeepStrictEqual(messages(previous), messages(current)) && isSameInSubstance(previous, current);
}

/** Cuts a message to what an Event holds, never inside a character, which the server would store changed. */
export function clipMessage(message: string): string {
  if (message.length <= MAX_MESSAGE_LENGTH) return message;
  return `${message.slice(0, MAX_MESSAGE_LENGTH - 3).replace(/[\uD800-\uDBFF]$/, '')}...`;
}
