import type { Pod } from '@tutti/kube';
import {
  byNewest,
  deadPods,
  graceLeft,
  isPodLive,
  isPodReady,
  type Member,
  planPodSet,
  type Problem,
  slowStartOf,
  soonest,
  stallOf,
} from '@tutti/runtime';
import type { Template } from '../common/revision.ts';
import { rolloutLimits } from '../common/rollout.ts';
import { clocksOf, type Drain, type Loads, startsOf } from './drain.ts';
import { isCurrent, stageOf } from './pod.ts';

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
  /** Outdated ones that were waited for, and are needed again for now. Their clocks run on. */
  reprieved: Removal[];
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
  const { expired, held, requeueAfterMs: deadWait } = deadPods(pods, nowMs);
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
    (pod) => stageOf(template, pod) === 'started',
  );
  const graces = pods.map((pod) => graceLeft(pod, nowMs)).filter((ms) => ms > 0);
  const step = planPodSet({ replicas, members, leaving: graces.length, ...limits });

  const going = new Set<Removal>(step.remove);
  const staying = members.filter((member) => !going.has(member));
  const occupied = step.remove.filter(
    ({ pod, load }) =>
      drain.timeoutMs > 0 &&
      drain.isMetered(pod) &&
      (load === undefined ? stageOf(template, pod) === 'started' : load > 0),
  );
  const clocks = clocksOf(occupied, staying, starts, nowMs);
  occupied.forEach((removal: Removal, index) => (removal.sinceMs = clocks[index]));
  const timeLeft = ({ sinceMs = -Infinity }: Removal): number => sinceMs + drain.timeoutMs - nowMs;
  const waiting = occupied.filter((removal) => timeLeft(removal) > 0);
  const isRolling = step.remove.some(({ current }) => !current);
  const reprieved = staying
    .filter((member) => !isRolling && !member.current && starts.has(nameOf(member)))
    .map((member) => ({ ...member, sinceMs: starts.get(nameOf(member)) }));
  const unready = staying.filter(({ available }) => !available).map(({ pod }) => pod);
  const slow = slowStartOf(unready, nowMs);

  // A worker that is waited for still serves, so it uses up the surge.
  const room =
    replicas + limits.maxSurge - staying.length - waiting.filter(({ available }) => available).length;
  const ask = worthAsking(members, going, drain);
  const requeueAfterMs = soonest([
    deadWait,
    slow.dueInMs,
    // No watch tells when a pod that holds back a rollout has outstayed its grace period.
    members.some(({ current }) => !current) ? soonest(graces) : undefined,
    waiting.length > 0 ? Math.max(POLL_MS, ask.length * POLL_MS_PER_WORKER) : undefined,
    soonest(waiting.map(timeLeft)),
  ]);
  return {
    create: Math.min(step.create, Math.max(room, 0)),
    remove: step.remove.filter((removal) => timeLeft(removal) <= 0),
    waiting,
    reprieved,
    dead: expired,
    ask,
    stall: stallOf(unready) ?? slow.problem,
    requeueAfterMs,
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
function inRemovalOrder(
  members: Removal[],
  isAwaited: (pod: Pod) => boolean,
  hasStarted: (pod: Pod) => boolean,
): Removal[] {
  const cost = ({ pod, load }: Removal): number => {
    if (load === undefined && !hasStarted(pod)) return pod.status?.phase === 'Running' ? -1 : -2;
    return load !== 0 && isAwaited(pod) ? Number.MIN_VALUE : (load ?? Number.MAX_VALUE);
  };
  return members.sort((a, b) => cost(a) - cost(b) || byNewest(a.pod, b.pod));
}

function nameOf({ pod }: Removal): string {
  return pod.metadata.name;
}
