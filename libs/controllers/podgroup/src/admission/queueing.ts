// The states before a release: Idle, WaitingForMembers, Queued, Reserving, Preempting, BackingOff and NotPlaced.
import { formatTime } from '@tutti/kube';
import { type ConditionUpdate, findCondition } from '@tutti/runtime';
import { hasEnded } from '../jobs.ts';
import type { Candidate } from '../queue/verdict.ts';
import { requeueFaultOf } from './annotations.ts';
import { asCandidate, nameOf, waitingOf } from './candidate.ts';
import { type Gang, gangsOf, type GroupState, isInHand, isWhole, OTHER, workloadOf } from './gang.ts';
import { GATE, isGated } from './gate.ts';
import { backoffLeftMs, historyOf, isRecorded, wasRolledBack } from './history.ts';
import { whilePlacing } from './placing.ts';
import { type AdmissionRecord, placedRecord, unplanned } from './record.ts';
import {
  admitted,
  ADMITTED,
  type Circumstances,
  held,
  NO_GATED_MEMBERS,
  NOT_GATED,
  type Step,
  stillAdmitted,
  storedCondition,
} from './step.ts';
import { waitLeftMs } from './timeout.ts';

const QUEUE_REASONS = ['WaitingForRoom', 'DoesNotFit', 'Queued', 'Reserving', 'Preempting'];

/** A gang that is whole without a release of ours has started: one restored from a backup, or placed after all. */
export function afterLatePlacement(state: GroupState): AdmissionRecord | undefined {
  const { record } = state;
  const whole = gangsOf(state).unstarted.filter(
    (gang) => isWhole(gang) && (gang.live.some(isGated) || wasRolledBack(state, gang)),
  );
  if (whole.length === 0) return undefined;
  const workloads = whole.flatMap((gang) => gang.workloads);
  return !isInHand(record) && whole.some((gang) => isRecorded(state, gang))
    ? placedRecord(record, workloads)
    : { ...record, started: [...(record.started ?? []), ...workloads] };
}

export function whileQueueing(state: GroupState, circumstances: Circumstances): Step {
  const { record } = state;
  const { turn, now } = circumstances;
  // Victims that are gangs must go whole, so a preemption that has begun is finished first.
  const evictionMs = record.victims && waitLeftMs(state, circumstances, record.time);
  if (evictionMs) return { ...preempting(record), requeueAfterMs: evictionMs };
  const waiting = waitingOf(state);
  const gang = waiting.find((each) => nameOf(each) === turn?.candidate.gang) ?? waiting[0];
  // The pods of a gang that was rolled back may be yet to come.
  const history = gang ? historyOf(state, gang) : record;
  const backoffMs = backoffLeftMs(history, now);
  if (backoffMs) {
    const message = `queues again at ${history.notBefore ?? ''}: ${history.cause ?? ''}`;
    return {
      record: { ...history, time: record.time, state: 'BackingOff' },
      condition: held({ reason: 'BackingOff', message }),
      requeueAfterMs: backoffMs,
    };
  }
  if (!gang) return withNothingHeld(state, circumstances);

  const own = recordOf(state, gang);
  const candidate = turn?.candidate ?? asCandidate(state, gang);
  if ('id' in candidate) {
    const arrivalTime = formatTime(new Date(candidate.arrival));
    return onVerdict(state, circumstances, { ...own, arrivalTime }, candidate);
  }
  const { reason } = candidate;
  const ungated = gang.live.filter((pod) => !isGated(pod)).length;
  const aside = ungated > 0 ? `; ${ungated} of its members lack the gate ${GATE} and are not held` : '';
  return {
    record: { ...own, state: 'WaitingForMembers' },
    condition: held({ reason, message: candidate.message + aside }, reason === 'InvalidTopology'),
    short: gang.live.length < gang.quorum ? gang : undefined,
  };
}

/** What the record keeps when this gang is next. */
function recordOf(state: GroupState, gang: Gang): AdmissionRecord {
  return {
    ...historyOf(state, gang),
    notBefore: undefined,
    time: state.record.time,
    workloads: gang.workloads,
  };
}

function onVerdict(
  state: GroupState,
  circumstances: Circumstances,
  record: AdmissionRecord,
  candidate: Candidate,
): Step {
  const { turn, checksRoom, now } = circumstances;
  const { verdict, alsoHeld } = turn ?? {};
  const time = formatTime(new Date(now));
  switch (verdict?.step) {
    case undefined: {
      // The verdict is moments away, and most often the same again.
      const kept = storedCondition(state, QUEUE_REASONS);
      return {
        record: { ...record, state: kept ? state.record.state : 'Queued' },
        condition: kept ?? held({ reason: 'Queued', message: 'waiting for its turn' }),
        nominations: 'unchanged',
      };
    }
    case 'hold': {
      const isPassing = verdict.reason === 'Queued' || verdict.reason === 'WaitingForRoom';
      const aside = alsoHeld ? `; a later gang of this group waits too: ${alsoHeld.message}` : '';
      return {
        record: { ...record, state: 'Queued' },
        condition: held({ ...verdict, message: verdict.message + aside }, !isPassing),
      };
    }
    case 'reserve':
      return {
        record: {
          ...record,
          state:
            verdict.reason === 'Preempting' || verdict.reason === 'Reserving' ? verdict.reason : 'Queued',
        },
        condition: held(verdict),
        nominations: verdict.nodes,
      };
    case 'preempt':
      return preempting({ ...record, time, victims: [...verdict.victims] });
    case 'release': {
      // The others wait until the gang is placed, so that they cannot get in its way.
      const gated = candidate.members.filter(isGated);
      const planned = gated.flatMap(({ metadata: { uid } }) => {
        const node = verdict.nodes.get(uid);
        return node ? [[uid, node] as const] : [];
      });
      const members = planned.length > 0 ? Object.fromEntries(planned) : unplanned(gated);
      const quorum = candidate.required + candidate.bound.length;
      const placing: AdmissionRecord = {
        ...record,
        state: 'Placing',
        time,
        quorum,
        members,
      };
      const condition = admitted(checksRoom, verdict.unjudged);
      const fault = requeueFaultOf([state.group, ...candidate.members]);
      return {
        ...whilePlacing({ ...state, record: placing }, circumstances),
        condition: fault
          ? { ...condition, message: `${condition.message}; ${fault}`, warn: true }
          : condition,
      };
    }
  }
}

function preempting(record: AdmissionRecord): Step {
  const message = `preempting ${record.victims?.length ?? 0} pods of lower priority`;
  return {
    record: { ...record, state: 'Preempting' },
    condition: held({ reason: 'Preempting', message }),
    nominations: 'unchanged',
  };
}

function withNothingHeld(state: GroupState, circumstances: Circumstances): Step {
  const { group, record, pods, groupJobs } = state;
  const { started, unstarted } = gangsOf(state);
  const stranded = unstarted.find((gang) => wasRolledBack(state, gang));
  if (stranded) {
    const condition = held({ reason: 'NotPlaced', message: historyOf(state, stranded).cause ?? '' }, true);
    return { record: { ...recordOf(state, stranded), state: 'NotPlaced' }, condition };
  }
  const { time, workloads } = record;
  const [ungated] = unstarted;
  const doubt = ungated && notGated(ungated);
  if (started.length > 0)
    return {
      record: { state: 'Placed', time, workloads },
      condition: doubt ?? stillAdmitted(state, circumstances),
    };
  const jobs = new Set(workloads?.filter((workload) => workload !== OTHER));
  const mayRetry =
    pods.some((pod) => jobs.has(workloadOf(pod))) ||
    groupJobs.some((job) => jobs.has(job.metadata.uid) && !hasEnded(job));
  return {
    record: mayRetry ? { state: 'Idle', workloads } : undefined,
    condition: doubt ?? (findCondition(group.status?.conditions, ADMITTED) && held(NO_GATED_MEMBERS)),
  };
}

function notGated({ live }: Gang): ConditionUpdate {
  const scheduler = live[0]?.spec.schedulerName ?? 'default-scheduler';
  const message =
    scheduler === 'default-scheduler'
      ? `not being started as a gang: its members lack the scheduling gate ${GATE}. Add it to their template`
      : `not being started as a gang by Tutti: its members lack the scheduling gate ${GATE}, and are left to ${scheduler}`;
  return held({ reason: NOT_GATED, message });
}
