import type { Condition } from '../kinds/schemas.ts';
import type { Problem } from './problem.ts';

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
export function blockedBy(
  { reason, message }: Pick<Problem, 'reason' | 'message'>,
  type = 'Ready',
): ConditionUpdate {
  return { type, status: false, reason, message, warn: true };
}

export function findCondition<C extends { type: string }>(
  conditions: readonly C[] | undefined,
  type: string,
): C | undefined {
  return conditions?.find((condition) => condition.type === type);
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

/** Cuts a message to what an Event holds, never inside a character, which the server would store changed. */
export function clipMessage(message: string): string {
  if (message.length <= MAX_MESSAGE_LENGTH) return message;
  return `${message.slice(0, MAX_MESSAGE_LENGTH - 3).replace(/[\uD800-\uDBFF]$/, '')}...`;
}
