import type { Pod } from '@tutti/kube';
import {
  deadPods,
  graceLeft,
  isPodLive,
  isPodReady,
  type Member,
  planPodSet,
  podProblem,
  type Problem,
} from '@tutti/runtime';
import type { Loads } from './load.ts';
import { isCurrent, type Template } from './revision.ts';

export interface Removal extends Member {
  pod: Pod;
  load?: number;
}

export interface WorkerPlan {
  create: number;
  remove: Removal[];
  /** Pods that have ended, to delete now. */
  dead: Pod[];
  /** Ready pods of which some go and some stay. Plan again with their loads; nobody else's matters. */
  contested: Pod[];
  /** Why a pod that stays is not getting ready. */
  stall?: Problem;
  requeueAfterMs?: number;
}

export function planWorkers(
  template: Template,
  pods: readonly Pod[],
  nowMs: number,
  loads: Loads = new Map(),
): WorkerPlan {
  const { expired, held, requeueAfterMs: deadWait = Infinity } = deadPods(pods, nowMs);
  const members = [...pods.filter(isPodLive), ...held]
    .map((pod) => ({
      pod,
      current: isCurrent(template, pod),
      available: isPodReady(pod),
      load: loads.get(pod.metadata.name),
    }))
    .sort(byRemovalOrder);
  const graces = pods.map((pod) => graceLeft(pod, nowMs)).filter((ms) => ms > 0);
  const leaving = graces.length;
  const { create, remove } = planPodSet({ replicas: template.spec.replicas, members, leaving });

  const going = new Set(remove);
  const contested = [true, false]
    .map((current) => members.filter((member) => member.available && member.current === current))
    .filter((peers) => peers.some((peer) => going.has(peer)) && peers.some((peer) => !going.has(peer)))
    .flatMap((peers) => peers.map(({ pod }) => pod));
  // The oldest, so that the message stays the same while newer pods come and go.
  const stall = members
    .filter((member) => !member.available && !going.has(member))
    .sort((a, b) => byNewest(b.pod, a.pod))
    .map(({ pod }) => podProblem(pod))
    .find(Boolean);
  // No watch tells when a pod that holds back a rollout has outstayed its grace period.
  const wait = Math.min(deadWait, ...(members.some(({ current }) => !current) ? graces : []));
  return {
    create,
    remove,
    dead: expired,
    contested,
    stall,
    requeueAfterMs: wait < Infinity ? wait : undefined,
  };
}

/** A worker of unknown load may be the busiest of all. One that never started has nothing to lose. */
function byRemovalOrder(a: Removal, b: Removal): number {
  const cost = ({ pod, load }: Removal): number =>
    pod.status?.phase === 'Running' ? (load ?? Number.MAX_VALUE) : -1;
  return cost(a) - cost(b) || byNewest(a.pod, b.pod);
}

function byNewest({ metadata: a }: Pod, { metadata: b }: Pod): number {
  return Date.parse(b.creationTimestamp) - Date.parse(a.creationTimestamp) || (a.name < b.name ? -1 : 1);
}
