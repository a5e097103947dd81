// What one reconcile of a group is to store and do.
import type { Pod } from '@tutti/kube';
import { type Cause, type ConditionUpdate, findCondition } from '@tutti/runtime';
import type { Retry } from '../placement/retry.ts';
import type { Nodes, Turn } from '../queue/verdict.ts';
import type { Gang, GroupState } from './gang.ts';
import type { AdmissionRecord } from './record.ts';

export const ADMITTED = 'Admitted';
export const NOT_GATED = 'NotGated';
export const NO_GATED_MEMBERS: Cause = { reason: 'NoGatedMembers', message: 'no member is held' };

/** Whether this reason of a false `Admitted` means that Tutti holds a gang back. */
export function isHolding(reason: string | undefined): boolean {
  return reason !== NO_GATED_MEMBERS.reason && reason !== NOT_GATED;
}

/** All that a decision rests on, besides the group's state. */
export interface Circumstances {
  turn?: Turn;
  checksRoom: boolean;
  now: number;
  /** When this process began to lead. */
  leadingSince: number;
}

/** The writes rest on the record, and are made only once it is stored. */
export interface Step {
  record?: AdmissionRecord;
  /** Absent for a group with nothing to say of admission. */
  condition?: ConditionUpdate;
  /** The gang that is next to start, while it lacks members. */
  short?: Gang;
  /** The nominations that the gated members are to have. None when absent. */
  nominations?: Nodes | 'unchanged';
  /** Released members that still have the nomination that we gave them, and are to lose it. */
  withdraw?: Pod[];
  release?: Pod[];
  /** Some of those may be kept for a later reconcile, so that the scheduler accepts the plan. */
  inTurns?: boolean;
  /** Refused members that the scheduler is to try again. */
  retry?: Retry;
  remove?: Pod[];
  requeueAfterMs?: number;
}

export function held({ reason, message }: Cause, warn = false): ConditionUpdate {
  return { type: ADMITTED, status: false, reason, message, warn };
}

export function admitted(checksRoom: boolean, unjudged: readonly string[] = []): ConditionUpdate {
  const doubt = unjudged.length > 0 ? `; could not judge ${unjudged.join(', ')}` : '';
  return checksRoom
    ? { type: ADMITTED, status: true, reason: 'Released', message: `released${doubt}` }
    : {
        type: ADMITTED,
        status: true,
        reason: 'QuorumOnly',
        message: 'released on quorum alone: the room check is off',
      };
}

/** The stored condition, if its reason is one of these. */
export function storedCondition(
  { group }: GroupState,
  reasons: readonly string[],
): ConditionUpdate | undefined {
  const { status, reason = '', message = '' } = findCondition(group.status?.conditions, ADMITTED) ?? {};
  return reasons.includes(reason)
    ? { type: ADMITTED, status: status === 'True', reason, message }
    : undefined;
}

/** It goes on saying what could not be judged at the release. */
export function stillAdmitted(state: GroupState, { checksRoom }: Circumstances): ConditionUpdate {
  return storedCondition(state, ['Released', 'QuorumOnly']) ?? admitted(checksRoom);
}
