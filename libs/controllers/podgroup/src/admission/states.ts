// The state machine of admission, all of it pure. docs/controllers/gangs.md describes the states.
import { type Cause, soonest } from '@tutti/runtime';
import { abandonedVictims } from './abandoned-victims.ts';
import { type Gang, gangOf, gangsOf, type GroupState, isInHand } from './gang.ts';
import { isGated } from './gate.ts';
import { migrate } from './migration.ts';
import { afterPlacing, whilePlacing } from './placing.ts';
import { afterLatePlacement, whileQueueing } from './queueing.ts';
import { afterRollingBack, checkQuorum, whileRollingBack } from './rollback.ts';
import type { Circumstances, Step } from './step.ts';

/** The stored state, after the transitions that the pods alone bring about. */
export function presentState(stored: GroupState): GroupState {
  return [migrate, afterPlacing, afterRollingBack, afterLatePlacement].reduce(
    (state, transition) => ({ ...state, record: transition(state) ?? state.record }),
    stored,
  );
}

/** The verdict must be on the candidate of this very state. */
export function nextStep(state: GroupState, circumstances: Circumstances): Step {
  const { record } = state;
  const gangs = gangsOf(state);
  const lapse = checkQuorum(state, circumstances, gangs.started);
  if (lapse.rollback && !isInHand(record) && !record.victims)
    return nextStep({ ...state, record: lapse.rollback }, circumstances);

  const step =
    record.state === 'Placing'
      ? whilePlacing(state, circumstances)
      : record.state === 'RollingBack'
        ? whileRollingBack(state)
        : whileQueueing(state, circumstances, gangs);
  const placed = gangs.started.length > 0 || undefined;
  const started = placed && gangs.started.flatMap(({ workloads }) => workloads).sort();
  const late = gangs.started.flatMap(({ live }) => live.filter(isGated));
  const victims = abandonedVictims(state, circumstances);
  return {
    ...step,
    starting: startingOf([
      ...gangs.started,
      ...(isInHand(step.record ?? {}) ? [gangOf(state, step.record?.workloads ?? [])] : []),
    ]),
    remove: [...(step.remove ?? []), ...victims.remove],
    record: step.record && { ...step.record, started, placed, belowQuorumTime: lapse.since },
    release: [...(step.release ?? []), ...late],
    requeueAfterMs: soonest([step.requeueAfterMs, lapse.requeueAfterMs, victims.requeueAfterMs]),
  };
}

function startingOf(gangs: readonly Gang[]): Cause | undefined {
  for (const { live, quorum } of gangs) {
    const running = live.filter(({ status }) => status?.phase === 'Running').length;
    if (running < Math.min(quorum, live.length))
      return {
        reason: 'MembersStarting',
        message: `${running} of ${quorum} members of a later gang have started`,
      };
  }
  return undefined;
}
