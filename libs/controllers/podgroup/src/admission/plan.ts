import { formatTime, type Pod } from '@tutti/kube';
import {
  backoffMs,
  blockedBy,
  type ConditionUpdate,
  controllerOf,
  findCondition,
  podProblem,
} from '@tutti/runtime';
import type { AdmissionRecord } from '../kinds.ts';
import { backoffLeft, type Gang } from './gang.ts';
import { isGated } from './gate.ts';
import type { Verdict } from './order.ts';

/** On the group, or on any member, since some creators wipe a group's annotations. */
export const REQUEUE_ANNOTATION = 'tutti.operator/requeue-on-timeout';
export const ADMITTED = 'Admitted';

const FIRST_BACKOFF_MS = 10_000;
const MAX_BACKOFF_MS = 600_000;

export interface AdmissionPlan {
  record?: AdmissionRecord;
  /** Absent for a group that has never had a gated member. */
  condition?: ConditionUpdate;
  /** Each rests on the record, and is done only once that is stored. */
  release: Pod[];
  evict: Pod[];
  requeueAfterMs?: number;
}

export interface AdmissionState {
  gang: Gang;
  verdict?: Verdict;
  /** Why room is not checked, if it is not. */
  unchecked?: string;
  now: number;
}

const NOTHING = { release: [], evict: [] };

const held = (reason: string, message: string): ConditionUpdate => ({
  type: ADMITTED,
  status: false,
  reason,
  message,
});

export function planAdmission(state: AdmissionState): AdmissionPlan {
  const { gang, verdict, now } = state;
  const { group, quorum, live, gated, admission } = gang;
  if (admission) return afterAdmission(state, admission);

  const { requeues, timeoutTime, notBefore } = group.status?.admission ?? {};
  const record = requeues ? { requeues, timeoutTime, notBefore } : undefined;
  const stored = findCondition(group.status?.conditions, ADMITTED);
  const backoffLeftMs = backoffLeft(gang, now);
  const evict = evictable(gang, timeoutTime);
  // It was placed after all, before anything was deleted.
  if (timeoutTime && live.filter(({ spec }) => spec.nodeName).length >= quorum)
    return afterAdmission(state, { time: timeoutTime, placed: true });
  if (backoffLeftMs > 0 || evict.length > 0) {
    const condition = held('BackingOff', `not placed in time; queues again at ${notBefore ?? ''}`);
    return { ...NOTHING, record, condition, evict, requeueAfterMs: backoffLeftMs || undefined };
  }
  if (gated.length === 0)
    return { ...NOTHING, record, condition: stored && held('NoGatedMembers', 'no member is held') };
  if (live.length < quorum)
    return {
      ...NOTHING,
      record,
      condition: held('WaitingForMembers', `${live.length} of ${quorum} members`),
    };
  if (verdict?.admit) {
    const admitted = { requeues, time: formatTime(new Date(now)), witness: gated[0]?.metadata.uid };
    return afterAdmission(state, admitted);
  }
  if (verdict)
    return {
      ...NOTHING,
      record,
      condition: { ...held(verdict.reason, verdict.message), warn: verdict.reason === 'DoesNotFit' },
    };
  // The verdict is moments away, and most often the same again.
  const isKept =
    stored?.status === 'False' && ['WaitingForRoom', 'DoesNotFit', 'Queued'].includes(stored.reason ?? '');
  return {
    ...NOTHING,
    record,
    condition: isKept
      ? held(stored.reason ?? '', stored.message ?? '')
      : held('Queued', 'waiting for its turn'),
  };
}

function afterAdmission(
  { gang, unchecked, now }: AdmissionState,
  admission: AdmissionRecord & { time: string },
): AdmissionPlan {
  const { group, quorum, live, gated, past } = gang;
  const wasPlacedSince = ({ spec, status }: Pod): boolean =>
    Boolean(spec.nodeName) &&
    Date.parse(findCondition(status?.conditions, 'PodScheduled')?.lastTransitionTime ?? '') >=
      Date.parse(admission.time);
  const bound = live.filter(({ spec }) => spec.nodeName).length + past.filter(wasPlacedSince).length;
  const placed = admission.placed ?? (bound >= quorum || undefined);
  const condition = {
    type: ADMITTED,
    status: true,
    reason: unchecked ? 'QuorumOnly' : 'Released',
    message: unchecked ? `released on quorum alone: ${unchecked}` : 'released',
  };
  const record = placed ? { time: admission.time, witness: admission.witness, placed } : admission;
  const plan = { ...NOTHING, record, condition, release: gated };

  const seconds = group.spec?.scheduleTimeoutSeconds ?? 0;
  // The stored time is rounded down to the second.
  const leftMs = Date.parse(admission.time) + (seconds + 1) * 1000 - now;
  if (placed || seconds <= 0) return plan;
  if (leftMs > 0) return { ...plan, requeueAfterMs: Math.min(leftMs, MAX_BACKOFF_MS) };

  const why = live.map(podProblem).find((problem) => problem?.reason === 'Unschedulable')?.message;
  const message = [`${bound} of ${quorum} placed ${seconds} s after their release`, why]
    .filter(Boolean)
    .join('. ');
  const late = blockedBy({ reason: 'NotPlaced', message }, ADMITTED);
  const timeoutTime = formatTime(new Date(now));
  const isAsked = [group, ...live].some(
    ({ metadata }) => metadata.annotations?.[REQUEUE_ANNOTATION] === 'true',
  );
  // The gang is released whole before it is judged, as after a long stop of the manager.
  if (!isAsked || gated.length > 0 || !live.some(isReplaceable)) return { ...plan, condition: late };

  const requeues = (admission.requeues ?? 0) + 1;
  const pauseMs = backoffMs(requeues, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
  return {
    ...NOTHING,
    record: { requeues, timeoutTime, notBefore: formatTime(new Date(now + pauseMs)) },
    condition: late,
  };
}

function isReplaceable(pod: Pod): boolean {
  return controllerOf(pod) !== undefined;
}

/** Not those made since, or a template without the gate would have its pods deleted for ever. */
function evictable({ live }: Gang, timeoutTime: string | undefined): Pod[] {
  const isEarlier = ({ metadata }: Pod): boolean =>
    Date.parse(metadata.creationTimestamp) < Date.parse(timeoutTime ?? '');
  return live.filter((pod) => !isGated(pod) && isReplaceable(pod) && isEarlier(pod));
}
