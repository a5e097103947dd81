import { findCondition } from '@tutti/runtime';
import type { PodGroupApi } from './apis.ts';
import type { Phase, PodGroup, PodGroupStatus } from './kinds.ts';
import type { Member, MemberState } from './members.ts';

export type EndPhase = 'Finished' | 'Failed';

export interface MemberCounts extends Record<MemberState, number> {
  /** Members that have not failed: those that count towards the quorum. */
  viable: number;
  viableAndBound: number;
}

/** Some upstream CRDs had no minimum, so 0 and less may be stored. */
export function quorumOf({ spec }: Pick<PodGroup, 'spec'>): number {
  return Math.max(spec?.minMember ?? 1, 1);
}

/** `removed` more have succeeded. */
export function countMembers(members: readonly Member[], removed = 0): MemberCounts {
  const counts = {
    pending: 0,
    running: 0,
    succeeded: removed,
    failed: 0,
    viable: removed,
    viableAndBound: removed,
  };
  for (const { state, bound } of members) {
    counts[state]++;
    if (state === 'failed') continue;
    counts.viable++;
    if (bound) counts.viableAndBound++;
  }
  return counts;
}

export function isEndPhase(phase: string | undefined): phase is EndPhase {
  return phase === 'Finished' || phase === 'Failed';
}

/** The group has its quorum, which does not run yet. */
export function isStarting(phase: Phase): boolean {
  return phase === 'PreScheduling' || phase === 'Scheduling' || phase === 'Scheduled';
}

/** How the stored status says the group ended. An old scheduler may overwrite the phase, but not `Ready`. */
export function storedEnd({ phase, conditions }: PodGroupStatus): EndPhase | undefined {
  return [phase, findCondition(conditions, 'Ready')?.reason].find(isEndPhase);
}

/**
 * An end phase is left only on a sign that removing pods cannot give, so no record of past members is
 * needed: removal neither restores a quorum nor raises the number of unfinished members.
 */
export function nextPhase(
  api: PodGroupApi,
  quorum: number,
  counts: MemberCounts,
  stored: PodGroupStatus,
  hasWorkLeft: boolean,
): Phase {
  const end = storedEnd(stored);
  if (end === 'Failed' && counts.viable < quorum) return end;
  if (end === 'Finished' && !hasWorkLeft && counts.pending === 0 && !hasNewMembers(counts, stored))
    return end;
  return phaseOfMembers(api, quorum, counts, hasWorkLeft);
}

function hasNewMembers(counts: MemberCounts, { pending, running = 0 }: PodGroupStatus): boolean {
  // The upstream controller's counters are frozen and have no `pending`, so they are nothing to compare with.
  return pending !== undefined && counts.pending + counts.running > pending + running;
}

function phaseOfMembers(api: PodGroupApi, quorum: number, counts: MemberCounts, hasWorkLeft: boolean): Phase {
  const { pending, running, succeeded, failed, viable, viableAndBound } = counts;
  if (running >= quorum) return 'Running';
  if (viable < quorum) return running + succeeded + failed >= quorum ? 'Failed' : 'Pending';
  // Members that have succeeded count towards the quorum, but do not hide one that has yet to start.
  if (pending === 0) return running > 0 ? 'Running' : hasWorkLeft ? 'Pending' : 'Finished';
  if (!api.reportsBinding) return 'Scheduling';
  if (viableAndBound === viable || viableAndBound - succeeded >= quorum) return 'Scheduled';
  return viableAndBound > 0 ? 'Scheduling' : 'PreScheduling';
}
