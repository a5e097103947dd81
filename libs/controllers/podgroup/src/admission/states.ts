// The state machine of admission, all of it pure. docs/controllers/gangs.md describes the states.
import { soonest } from '@tutti/runtime';
import { abandonedVictims } from './abandoned-victims.ts';
import { gangsOf, type GroupState, isInHand } from './gang.ts';
import { backoffLeftMs, setAsideOf } from './history.ts';
import { lateMembers } from './late-members.ts';
import { migrate } from './migration.ts';
import { afterPlacing, whilePlacing } from './placing.ts';
import { afterLatePlacement, whileQueueing } from './queueing.ts';
import { afterRollingBack, checkQuorum, whileRollingBack } from './rollback.ts';
import type { Circumstances, Step } from './step.ts';

/** The stored state, after the transitions that the pods alone bring about. */
export function presentState(stored: GroupState): GroupState {
  return [migrate, afterPlacing, afterRollingBack, afterLatePlacement].reduce((state, transition) => {
    const record = transition(state);
    return record ? { ...state, record: { ...record, setAside: stored.record.setAside } } : state;
  }, stored);
}

/** The turn must be that of a candidate of this very state. */
export function nextStep(state: GroupState, circumstances: Circumstances): Step {
  const step = stepOf(state, circumstances);
  const setAside = step.record && setAsideOf(state, step.record);
  const backoffs = setAside?.map((history) => backoffLeftMs(history, circumstances.now)) ?? [];
  return {
    ...step,
    record: step.record && { ...step.record, setAside },
    requeueAfterMs: soonest([step.requeueAfterMs, ...backoffs]),
  };
}

function stepOf(state: GroupState, circumstances: Circumstances): Step {
  const { record } = state;
  const gangs = gangsOf(state);
  const lapse = checkQuorum(state, circumstances, gangs.started);
  if (lapse.rollback && !isInHand(record) && !record.victims)
    return stepOf({ ...state, record: lapse.rollback }, circumstances);

  const step =
    record.state === 'Placing'
      ? whilePlacing(state, circumstances)
      : record.state === 'RollingBack'
        ? whileRollingBack(state)
        : whileQueueing(state, circumstances);
  const placed = gangs.started.length > 0 || undefined;
  const late = lateMembers(state, circumstances.now);
  const started = placed && late.workloads;
  const victims = abandonedVictims(state, circumstances);
  return {
    ...step,
    remove: [...(step.remove ?? []), ...victims.remove],
    record: step.record && { ...step.record, started, placed, belowQuorumTime: lapse.since },
    release: [
      ...(step.release ?? []),
      ...late.release.filter((pod) => !lapse.restarting?.live.includes(pod)),
    ],
    requeueAfterMs: soonest([
      step.requeueAfterMs,
      lapse.requeueAfterMs,
      late.requeueAfterMs,
      victims.requeueAfterMs,
    ]),
  };
}
