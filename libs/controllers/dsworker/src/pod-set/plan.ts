import type { Pod } from '@tutti/kube';
import {
  deadPods,
  graceLeft,
  isPodLive,
  isPodReady,
  type Member,
  planPodSet,
  type Problem,
} from '@tutti/runtime';
import type { Template } from '../common/revision.ts';
import { rolloutLimits } from '../common/rollout.ts';
import { byNewest, stallOf } from '../common/stall.ts';
import { clocksOf, type Drain, type Loads, startsOf } from './drain.ts';
import { isCurrent } from './pod.ts';

const POLL_MS = 2_000;
/** A large set is asked less often, to bound the calls per second. */
const POLL_MS_PER_WORKER = 20;

const NO_DRAIN: Drain = { timeoutMs: 0, waits: [], isMetered: () => false };

export interface Removal extends Member {
  pod: Pod;
  load?: number;
  /** When the wait for it began, if it is, or was, waited for. */
  sinceMs?: number;
}

export interface PodPlan {
  create: number;
  remove: Removal[];
  /** They are to go, but may still have tasks and have time left. */
  waiting: Removal[];
  /** Pods that have ended, to delete now. */
  dead: Pod[];
  /** The pods whose loads matter, the most important first. Plan again with those. */
  ask: Pod[];
  /** Why a pod that stays is not getting ready. */
  stall?: Problem;
  requeueAfterMs?: number;
}

export function planPods(
  template: Template,
  pods: readonly Pod[],
  nowMs: number,
  drain: Drain = NO_DRAIN,
  loads: Loads = new Map(),
): PodPlan {
  const { replicas } = template.spec;
  const limits = rolloutLimits(template.spec);
  const { expired, held, requeueAfterMs: deadWait = Infinity } = deadPods(pods, nowMs);
  const starts = startsOf(drain, nowMs);
  const isAwaited = ({ metadata }: Pod): boolean =>
    (starts.get(metadata.name) ?? -Infinity) + drain.timeoutMs > nowMs;
  const members = inRemovalOrder(
    [...pods.filter(isPodLive), ...held].map((pod) => ({
      pod,
      current: isCurrent(template, pod),
      available: isPodReady(pod),
      load: loads.get(pod.metadata.name),
    })),
    isAwaited,
  );
  const graces = pods.map((pod) => graceLeft(pod, nowMs)).filter((ms) => ms > 0);
  const step = planPodSet({ replicas, members, leaving: graces.length, ...limits });

  const going = new Set<Removal>(step.remove);
  const staying = members.filter((member) => !going.has(member));
  const occupied = step.remove.filter(
    ({ pod, load }) => drain.timeoutMs > 0 && load !== 0 && drain.isMetered(pod),
  );
  const clocks = clocksOf(occupied.map(nameOf), new Set(staying.map(nameOf)), starts, nowMs);
  occupied.forEach((removal: Removal, index) => (removal.sinceMs = clocks[index]));
  const timeLeft = ({ sinceMs = -Infinity }: Removal): number => sinceMs + drain.timeoutMs - nowMs;
  const waiting = occupied.filter((removal) => timeLeft(removal) > 0);

  // A worker that is waited for still serves, so it uses up the surge.
  const room =
    replicas + limits.maxSurge - staying.length - waiting.filter(({ available }) => available).length;
  const ask = worthAsking(members, going, drain);
  const wait = Math.min(
    deadWait,
    // No watch tells when a pod that holds back a rollout has outstayed its grace period.
    members.some(({ current }) => !current) ? least(graces) : Infinity,
    waiting.length > 0 ? Math.max(POLL_MS, ask.length * POLL_MS_PER_WORKER) : Infinity,
    least(waiting.map(timeLeft)),
  );
  return {
    create: Math.min(step.create, Math.max(room, 0)),
    remove: step.remove.filter((removal) => timeLeft(removal) <= 0),
    waiting,
    dead: expired,
    ask,
    stall: stallOf(staying.filter(({ available }) => !available).map(({ pod }) => pod)),
    requeueAfterMs: wait < Infinity ? wait : undefined,
  };
}

/** Those that are to go, if they would be waited for, and those that could go in their place. */
function worthAsking(members: readonly Removal[], going: ReadonlySet<Removal>, drain: Drain): Pod[] {
  if (going.size === 0) return [];
  const classes = [true, false].flatMap((available) =>
    [true, false].map((current) =>
      members.filter((member) => member.available === available && member.current === current),
    ),
  );
  const matter = classes
    .filter((peers) => peers.some((peer) => going.has(peer) && peer.pod.status?.phase === 'Running'))
    .filter((peers) => drain.timeoutMs > 0 || peers.some((peer) => !going.has(peer)))
    .flat()
    .filter(({ pod }) => drain.isMetered(pod));
  return [...matter.filter((m) => going.has(m)), ...matter.filter((m) => !going.has(m))].map(
    ({ pod }) => pod,
  );
}

/**
 * One that never started has nothing to lose, and one of unknown load may be the busiest of all. One that is waited
 * for stays the choice until another is idle or the time is up, so that changing loads do not rewrite the status.
 */
function inRemovalOrder(members: Removal[], isAwaited: (pod: Pod) => boolean): Removal[] {
  const cost = ({ pod, load = Number.MAX_VALUE }: Removal): number => {
    if (pod.status?.phase !== 'Running') return -1;
    return load > 0 && isAwaited(pod) ? Number.MIN_VALUE : load;
  };
  return members.sort((a, b) => cost(a) - cost(b) || byNewest(a.pod, b.pod));
}

function nameOf({ pod }: Removal): string {
  return pod.metadata.name;
}

function least(values: readonly number[]): number {
  return values.reduce((a, b) => Math.min(a, b), Infinity);
}
