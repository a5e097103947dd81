// A gang's place in the queue.
import { isDeepStrictEqual } from 'node:util';
import type { Pod } from '@tutti/kube';
import type { Decision } from './assess.ts';
import type { Earmark } from './earmark.ts';
import type { Reservation } from './reservation.ts';
import type { SearchRetry } from './search-retry.ts';
import type { Candidate, Verdict } from './verdict.ts';

export interface Entry {
  candidate: Candidate;
  /** Counts the gangs as they are first seen. */
  readonly serial: number;
  /** Absent until its group has been reconciled. */
  wake?: () => void;
  decision?: Decision;
  verdict?: Verdict;
  earmark?: Earmark;
  reservation?: Reservation;
  retry?: SearchRetry;

  /** It must be assessed again. */
  isDirty: boolean;
  /** Its members have changed since it was assessed. */
  isRenewed: boolean;
  /** How many of the cluster's changes it has been checked against. */
  seen: number;
  assessedAt: number;
  /** What `Rewording.versionOf` gave when its message was last right. */
  version: number;

  /** Since when its reconcile has been asked to act, and has not come. */
  askedAt?: number;
  /** How often it has been told to preempt and to release, and when it last was. */
  told: { preempt: number; release: number; at: number };
  /** Its writes hang or are refused, so it is left out: until this time, or with Infinity until its reconcile comes. */
  passedOverUntil?: number;
  /** A gang of its namespace is passed over. */
  isLast: boolean;
  cannotNominateUntil?: number;
}

export function entryOf(candidate: Candidate, serial: number, isLast: boolean): Entry {
  const told = { preempt: 0, release: 0, at: -Infinity };
  return {
    candidate,
    serial,
    isDirty: true,
    isRenewed: true,
    seen: 0,
    assessedAt: 0,
    version: 0,
    told,
    isLast,
  };
}

/** Where writes hang, as behind a webhook, each further gang of that namespace would cost the others the same wait. */
export function byTurn(a: Entry, b: Entry): number {
  return (
    Number(a.isLast) - Number(b.isLast) ||
    b.candidate.priority - a.candidate.priority ||
    a.candidate.arrival - b.candidate.arrival ||
    a.serial - b.serial
  );
}

/** It is held, and no end of that is in sight. So the next gang of its group need not wait for it. */
export function isStuck({ verdict, decision }: Entry): boolean {
  return verdict?.step === 'hold' && !(decision?.is === 'held' && decision.keepsPlace);
}

/** It has evicted pods for its room, or may have under an earlier manager. To give that up could cost more victims. */
export function mustKeepRoom({ candidate, decision, verdict, reservation, told }: Entry): boolean {
  if (decision ?? verdict) return reservation !== undefined && told.preempt > 0;
  return candidate.members.some(({ status }) => status?.nominatedNodeName);
}

/** Whether what was decided for one holds for the other. A gated pod's constraints can still be narrowed. */
export function isSameGang(a: Candidate, b: Candidate): boolean {
  const rest = ({ members, bound, ...others }: Candidate): unknown[] => [
    others,
    members.length,
    bound.map(({ metadata }) => metadata.uid),
  ];
  const basisOf = ({ metadata, spec, status }: Pod): unknown[] => [
    metadata.uid,
    metadata.labels,
    spec,
    status?.resourceClaimStatuses,
  ];
  return (
    isDeepStrictEqual(rest(a), rest(b)) &&
    a.members.every((pod, index) => {
      const other = b.members[index];
      return pod === other || (other !== undefined && isDeepStrictEqual(basisOf(pod), basisOf(other)));
    })
  );
}
