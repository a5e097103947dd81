import { formatTime } from '@tutti/kube';
import { blockedBy, type ConditionUpdate, findCondition, type StatusFields } from '@tutti/runtime';
import { ADMITTED, isHolding } from './admission/step.ts';
import type { PodGroupApi } from './apis.ts';
import type { Phase, PodGroup, PodGroupStatus } from './kinds.ts';
import type { Member, MemberState } from './members.ts';
import {
  isEndPhase,
  isStarting,
  nextPhase,
  quorumOf,
  storedEnd,
  type MemberCounts,
  countMembers,
} from './phase.ts';
import { NO_JOBS, type Progress } from './progress.ts';

const LONG_WAIT_HOURS = 48;
const MEMBERS_PENDING = 'MembersPending';
export const LONG_WAIT_MS = LONG_WAIT_HOURS * 3_600_000;

export interface Assessment {
  fields: StatusFields<PodGroup> & { phase: Phase };
  ready: ConditionUpdate;
  /** When the wait becomes a long one, if nothing happens before. */
  requeueAfterMs?: number;
}

interface GroupState {
  quorum: number;
  /** By name, so that the one reported does not depend on the cache's order. */
  members: readonly Member[];
  counts: MemberCounts;
  phase: Phase;
  stored: PodGroupStatus;
}

/** The status that a group should have, from its members, its stored status, and how far its Jobs have got. */
export function assess(
  api: PodGroupApi,
  { spec, status: stored = {} }: Pick<PodGroup, 'spec' | 'status'>,
  unsorted: readonly Member[],
  now: Date,
  { hasWorkLeft, ignored, removed }: Progress = NO_JOBS,
): Assessment {
  const quorum = quorumOf({ spec });
  const members = unsorted
    .filter(({ name }) => !ignored.has(name))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const counts = countMembers(members, removed);
  const phase = nextPhase(api, quorum, counts, stored, hasWorkLeft);
  const state = { quorum, members, counts, phase, stored };
  const { pending, running, succeeded, failed } = countMembers(unsorted);
  const fields = {
    phase,
    pending,
    running,
    succeeded,
    failed,
    ...(api.reportsBinding && { scheduled: unsorted.filter(({ bound }) => bound).length }),
    occupiedBy: occupantOf(state),
    scheduleStartTime: startTimeOf(state, now),
  };
  const ready = readinessOf(state);
  // Time in the queue does not count: a gang may queue for any time, and `Admitted` says for what.
  const admitted = findCondition(stored.conditions, ADMITTED);
  const isAdmitted = admitted?.status === 'True';
  // But Tutti cannot tell whether anything will ever remove another controller's gate.
  const gates = admitted?.reason === 'WaitingForGates' ? admitted : undefined;
  const isQueued = admitted && !isAdmitted && !gates && isHolding(admitted.reason);
  if (!isStarting(phase) || isQueued) return { fields, ready };

  const admittedAt = isAdmitted ? Date.parse(admitted.lastTransitionTime ?? '') || 0 : 0;
  const leftMs =
    Math.max(Date.parse(fields.scheduleStartTime ?? ''), admittedAt) + LONG_WAIT_MS - now.getTime();
  if (leftMs > 0) return { fields, ready, requeueAfterMs: Math.min(leftMs, LONG_WAIT_MS) };
  const message = `Still waiting ${LONG_WAIT_HOURS} hours after reaching quorum: ${gates?.message ?? ready.message}`;
  return { fields, ready: blockedBy({ reason: 'Timeout', message }) };
}

/** Whether the quorum runs or has finished. It does not go by the phase, which an old scheduler may overwrite. */
export function hasStarted({ conditions, running = 0 }: PodGroupStatus, quorum: number): boolean {
  return running >= quorum || findCondition(conditions, 'Ready')?.status === 'True';
}

/** It stays for as long as a member has those owners, or none has any. */
function occupantOf({ members, stored: { occupiedBy } }: GroupState): string | undefined {
  const candidates = members.map(({ owners }) => owners).filter(Boolean);
  return candidates.find((owners) => owners === occupiedBy) ?? candidates[0] ?? occupiedBy;
}

function startTimeOf({ quorum, phase, stored }: GroupState, now: Date): string | undefined {
  if (phase === 'Pending') return undefined;
  const { scheduleStartTime } = stored;
  const end = storedEnd(stored);
  if (end) return end === phase ? scheduleStartTime : formatTime(now);
  // A group that ran for a week and now replaces a member has not waited for a week.
  const ran = stored.phase === 'Running' || hasStarted(stored, quorum);
  const restarts = (ran && isStarting(phase)) || Number.isNaN(Date.parse(scheduleStartTime ?? ''));
  return restarts ? formatTime(now) : scheduleStartTime;
}

function readinessOf({ quorum, members, counts, phase, stored }: GroupState): ConditionUpdate {
  const problemOf = (state: MemberState): Member['problem'] =>
    members.find((member) => member.state === state && member.problem)?.problem;
  const withFailure = (text: string): string =>
    [text, problemOf('failed')?.message].filter(Boolean).join('; ');

  if (isEndPhase(phase)) {
    // The first message stays, because the pods that it names may be gone.
    const told = findCondition(stored.conditions, 'Ready');
    const kept = told?.reason === phase ? told.message : undefined;
    if (phase === 'Finished') return ready(true, phase, kept ?? 'A quorum of members succeeded');
    return blockedBy({
      reason: phase,
      message: kept ?? withFailure(`Failures left too few members for a quorum of ${quorum}`),
    });
  }
  const quorumRuns = `The quorum of ${quorum} is running`;
  if (phase === 'Running' && counts.pending === 0) return ready(true, phase, quorumRuns);
  if (phase === 'Pending') {
    const count = counts.viable < quorum ? `${counts.viable} of ${quorum} members` : 'A Job has pods to come';
    return ready(false, 'WaitingForMembers', withFailure(count));
  }

  const problem = problemOf('pending');
  // An elastic workload asks for more room than there is, on purpose.
  if (phase === 'Running' && (!problem || problem.reason === 'Unschedulable')) {
    const message = `${quorumRuns}, with ${counts.pending} more pending`;
    return ready(false, MEMBERS_PENDING, problem ? `${message}; ${problem.message}` : message);
  }
  if (problem) return blockedBy(problem);
  const started = counts.running + counts.succeeded;
  const wanted = started < quorum ? quorum : counts.viable;
  return ready(false, 'MembersStarting', `${started} of ${wanted} members have started`);
}

function ready(status: boolean, reason: string, message: string): ConditionUpdate {
  return { type: 'Ready', status, reason, message };
}
