// The state RollingBack: a gang that is not whole gives its room back.
import { formatTime, type Pod } from '@tutti/kube';
import { backoffMs, clipMessage, controllerOf, listOf } from '@tutti/runtime';
import { jobUidOf } from '../jobs.ts';
import { REQUEUE_ANNOTATION, requeueOf } from './annotations.ts';
import { JOB_TRACKING } from './delete-members.ts';
import { type Gang, gangOf, type GroupState, isBound, isUnschedulable, isWhole, OTHER } from './gang.ts';
import { isGated } from './gate.ts';
import { type AdmissionRecord, isMember, placedRecord, unplanned } from './record.ts';
import { type Circumstances, held, type Step } from './step.ts';
import { timeoutSecondsOf, waitLeftMs } from './timeout.ts';

const FIRST_BACKOFF_MS = 10_000;
const MAX_BACKOFF_MS = 600_000;

const isReplaceable = (pod: Pod): boolean => controllerOf(pod) !== undefined;

const isOff = ({ group }: GroupState, { live }: Gang): boolean => requeueOf([group, ...live]) === false;

/** A gang of one cannot be half placed, so deleting it would gain nothing. */
function removableOf(state: GroupState, gang: Gang): Pod[] {
  const { record } = state;
  if (isOff(state, gang) || record.quorum === 1) return [];
  return gang.live.filter((pod) => isMember(record, pod) && !isGated(pod) && isReplaceable(pod));
}

/** The record that begins the rollback of its `members`. */
export function rollbackOf(state: GroupState, gang: Gang, cause: string, now: number): AdmissionRecord {
  const { record } = state;
  const bare = gang.live.filter((pod) => !isGated(pod) && !isReplaceable(pod));
  const names = listOf(bare.map(({ metadata }) => metadata.name));
  const aside = isOff(state, gang)
    ? `. Its pods stay, since ${REQUEUE_ANNOTATION} is false`
    : bare.length > 0
      ? `. Tutti deletes no pod that has no controller, so these stay: ${names}`
      : '';
  const requeues = (record.requeues ?? 0) + 1;
  const queuesAgain = gang.live.some(isGated) || removableOf(state, gang).length > 0;
  const pauseMs = backoffMs(requeues, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
  return {
    ...record,
    state: 'RollingBack',
    requeues,
    cause: clipMessage(cause.replace(/\.$/, '') + aside),
    timeoutTime: formatTime(new Date(now)),
    notBefore: queuesAgain ? formatTime(new Date(now + pauseMs)) : undefined,
  };
}

export function whileRollingBack(state: GroupState): Step {
  const { record } = state;
  const gang = gangOf(state, record.workloads ?? []);
  const remove = removableOf(state, gang);
  const hasOurNomination = (pod: Pod): boolean =>
    !isBound(pod) &&
    !isGated(pod) &&
    isMember(record, pod) &&
    pod.status?.nominatedNodeName === record.members?.[pod.metadata.uid];
  return {
    record,
    condition: held({ reason: 'NotPlaced', message: record.cause ?? '' }, true),
    remove,
    withdraw: gang.live.filter((pod) => hasOurNomination(pod) && !remove.includes(pod)),
  };
}

export function afterRollingBack(state: GroupState): AdmissionRecord | undefined {
  const { members: _members, quorum: _quorum, ...record } = state.record;
  if (record.state !== 'RollingBack') return undefined;
  // It was placed after all. But a Job's pod that has lost its finalizer would not be counted, and has to go.
  const gang = gangOf(state, record.workloads ?? []);
  const isUntouched = (pod: Pod): boolean =>
    !jobUidOf(pod) || (pod.metadata.finalizers?.includes(JOB_TRACKING) ?? false);
  if (isWhole(gang) && gang.live.every(isUntouched)) return placedRecord(record, gang.workloads);
  const { remove = [], withdraw = [] } = whileRollingBack(state);
  return remove.length + withdraw.length === 0 ? { ...record, state: 'BackingOff' } : undefined;
}

export interface Lapse {
  /** Since when a gang that has run is below its quorum. */
  since?: string;
  requeueAfterMs?: number;
  rollback?: AdmissionRecord;
  /** Its gated members stay so, even if the rollback has to wait. */
  restarting?: Gang;
}

/** A gang that has run is evicted only on request, or when none of it runs any more. */
export function checkQuorum(
  state: GroupState,
  circumstances: Circumstances,
  started: readonly Gang[],
): Lapse {
  const { group, record } = state;
  const { now } = circumstances;
  const restarting = started.find((each) => isRestarting(state, each));
  if (restarting)
    return {
      restarting,
      rollback: rollbackOfStarted(state, restarting, 'none of its members has a node any more', now),
    };

  const gang = started.find((each) => !isWhole(each) && requeueOf([group, ...each.live]));
  if (!gang) return {};
  const since = record.belowQuorumTime ?? formatTime(new Date(now));
  const requeueAfterMs = waitLeftMs(state, circumstances, since);
  if (requeueAfterMs) return { since, requeueAfterMs };

  const seconds = timeoutSecondsOf(state, circumstances);
  const cause = `only ${gang.live.filter(isBound).length} of ${gang.quorum} members have had a node for ${seconds} s`;
  return { since, rollback: rollbackOfStarted(state, gang, cause, now) };
}

/**
 * A few replacements that found no node must not let all the others pass with no plan. This is only for Jobs, since
 * a rollout may be what mends another workload's pending pods.
 */
function isRestarting(state: GroupState, gang: Gang): boolean {
  const { workloads, live, quorum } = gang;
  if (workloads.includes(OTHER) || !live.some(isGated) || isOff(state, gang)) return false;
  const released = live.filter((pod) => !isGated(pod));
  return released.length > 0 && released.length < quorum && released.every(isUnschedulable);
}

function rollbackOfStarted(state: GroupState, gang: Gang, cause: string, now: number): AdmissionRecord {
  const { workloads, live, quorum } = gang;
  const record: AdmissionRecord = {
    workloads,
    started: state.record.started?.filter((workload) => !workloads.includes(workload)),
    quorum,
    members: unplanned(live),
  };
  return rollbackOf({ ...state, record }, gang, cause, now);
}
