// A gang that only queues raises no alert. These waits look the same in `Admitted`, so `Ready` tells them apart.
import { blockedBy, type ConditionUpdate, pending } from '@tutti/runtime';
import { WAITING_FOR_QUOTA } from '../quorum/quota-causes.ts';
import { READY_CLASSES } from '../reasons/classes.ts';
import { gangsOf, type GroupState, isBound } from './gang.ts';
import type { Step } from './step.ts';

/** One rollback may be a lost race for a node. */
const REPEATED_ROLLBACKS = 2;

/** What `Ready` says in place of `Admitted`, if the gang's wait is more than a stay in the queue. */
export function stuckOf(
  state: GroupState,
  { record, condition }: Pick<Step, 'record' | 'condition'>,
): ConditionUpdate | undefined {
  if (!condition || !READY_CLASSES.queued?.includes(condition.reason)) return undefined;
  const { reason, message } = condition;
  const broken =
    reason === WAITING_FOR_QUOTA &&
    gangsOf(state).started.find(({ live, quorum }) => live.length < quorum && live.some(isBound));
  if (broken)
    return blockedBy({
      reason: 'BelowQuorum',
      message: `The gang has started and holds nodes, but has only ${broken.live.length} of ${broken.quorum} members. ${message}`,
    });
  const { requeues = 0, cause = '' } = record ?? {};
  if (requeues < REPEATED_ROLLBACKS) return undefined;
  return pending('Requeued', `${message}; rolled back ${requeues} times in a row, last because: ${cause}`);
}
