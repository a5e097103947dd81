import { keyOf, type Pod } from '@tutti/kube';
import { byName, isPodLive } from '@tutti/runtime';
import type { PodGroupApi } from '../apis.ts';
import type { AdmissionRecord, PodGroup } from '../kinds.ts';
import { quorumOf } from '../phase.ts';
import { isGated } from './gate.ts';

/** A group with its live members, as admission sees it. */
export interface Gang {
  /** Distinct across both APIs. */
  id: string;
  group: PodGroup;
  quorum: number;
  live: Pod[];
  gated: Pod[];
  /** The members that have ended or are being deleted. */
  past: Pod[];
  /** The decision in force, if there is one. */
  admission?: AdmissionRecord & { time: string };
}

export function gangId({ name }: PodGroupApi, key: Parameters<typeof keyOf>[0]): string {
  return `${name}:${keyOf(key)}`;
}

export function gangOf(api: PodGroupApi, group: PodGroup, pods: readonly Pod[]): Gang {
  const live = pods.filter(isPodLive).sort(byName);
  const gated = live.filter(isGated);
  const record = group.status?.admission;
  // Before the first gate has gone, the recorded uid (`witness`) shows that these are still the admitted pods.
  const quorum = quorumOf(group);
  const isIntact = live.length >= quorum && live.some(({ metadata }) => metadata.uid === record?.witness);
  const isAlive = gated.length < live.length || isIntact;
  const admission = record?.time !== undefined && isAlive ? { ...record, time: record.time } : undefined;
  return {
    id: gangId(api, group.metadata),
    group,
    quorum,
    live,
    gated,
    past: pods.filter((pod) => !isPodLive(pod)),
    admission,
  };
}

export function unboundOf({ live }: Gang): Pod[] {
  return live.filter(({ spec }) => !spec.nodeName);
}

/** Until it may queue again after a timeout. */
export function backoffLeft({ group }: Gang, now: number): number {
  return Math.max(Date.parse(group.status?.admission?.notBefore ?? '') - now || 0, 0);
}

export function isQueued(gang: Gang, now: number): boolean {
  const { admission, gated, live, quorum } = gang;
  return !admission && gated.length > 0 && live.length >= quorum && backoffLeft(gang, now) === 0;
}
