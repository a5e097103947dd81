import { compileSelector, formatTime, isDeleting, type Pod } from '@tutti/kube';
import {
  byName,
  deadPods,
  findCondition,
  graceLeft,
  isPodFinished,
  isPodLive,
  isPodReady,
  podProblem,
  Problem,
  soonest,
} from '@tutti/runtime';
import type { Outcome } from '../metrics.ts';
import type { GroupReport, Retirement, WorkerGroup } from '../model.ts';
import { hasPreStopHook } from '../in-pod/pre-stop.ts';
import { hasWorkerExited, sinceDeletion, untilLost } from '../pods.ts';
import { podNamedBy } from '../scheduler/joined-workers.ts';
import type { Order } from '../scheduler/orders.ts';
import { candidateOf, closureOf, firstToGo, hasWorkerEnded } from './candidates.ts';
import { type Candidate, chooseAny, chooseByOrdinal, nextSize, ordinalOf, type Ordinals } from './choice.ts';
import { activityOf, awaitedOf, POLL_MS, type SchedulerView, stepFor } from './removal.ts';

/** Keeps the status, and each call to the scheduler, small. Further pods wait their turn. */
const MAX_RETIRING = 500;

/** A new pod that has been Ready for this long without joining is reported, and looked for less often. */
const JOIN_MS = 60_000;
const SLOW_POLL_MS = 10_000;

/** A pod that was deleted this long ago joins no scheduler any more, and no StatefulSet waits for its name. */
const LEFT_AFTER_MS = 30_000;
const STAND_IN_AFTER_MS = 60_000;

export interface GroupState {
  group: WorkerGroup;
  /** All that the group owns. */
  pods: readonly Pod[];
  /** Made from the present template. */
  isCurrent(this: void, pod: Pod): boolean;
  /** It has to move to another node. */
  isDisplaced(this: void, pod: Pod): boolean;
  /** It is displaced, and its node will end whether or not it has left. So it cannot wait for a replacement. */
  isDoomed?(this: void, pod: Pod): boolean;
  ordinals?: Ordinals;
  scheduler: SchedulerView;
  now: number;
}

export interface GroupPlan {
  create: number;
  /** To note on the pods that are made. */
  earlyFailures: number;
  /** For a StatefulSet. The pods in `drop` and `force` that are past this size go by shrinking it. */
  resize?: Pick<Ordinals, 'size' | 'surging'>;
  /** Pods that hold no data, as long as they are as they were seen. */
  drop: Pod[];
  /** Pods to delete although they may hold data. */
  force: Pod[];
  /** For the scheduler, by pod uid. */
  orders: Map<string, Order>;
  /** The uids of pods that must not be handed results: they go whatever they hold, and a worker may still run in them. */
  unsafe: Set<string>;
  /** For the pods in `drop` and `force` that have a stored retirement: how their deletion ends it. */
  outcomes: Map<Pod, Outcome>;
  report: GroupReport;
}

/** The times of stored retirements, by pod. */
type Recorded = ReadonlyMap<Pod, string>;

/** What is done about the pods that are on their way out. */
interface Removals extends Pick<GroupPlan, 'drop' | 'force' | 'orders'> {
  retiring: Retirement[];
  waits: (number | undefined)[];
  blocked?: Problem;
  waitingFor?: string;
}

/** Whether a pod may have to go, or is going. Otherwise the scheduler is left alone. */
export function needsScheduler(state: Omit<GroupState, 'scheduler'>): boolean {
  const { group, pods, isCurrent, isDisplaced, ordinals, now } = state;
  const live = pods.filter(isPodLive);
  return (
    Math.max(live.length, ordinals?.size ?? 0) > group.replicas ||
    ordinals?.surging === true ||
    live.some((pod) => !isCurrent(pod) || isDisplaced(pod) || hasWorkerExited(pod, group.container)) ||
    pods.some((pod) => graceLeft(pod, now) > 0) ||
    [...recordedTimes(state).keys()].some(isPodLive)
  );
}

/** The next step in scaling and rolling one group of workers. */
export function planGroup(state: GroupState): GroupPlan {
  const { group, pods, ordinals, scheduler, now } = state;
  const recorded = recordedTimes(state);
  // A StatefulSet clears away its own dead pods.
  const finished = ordinals ? [] : pods.filter((pod) => isPodFinished(pod) && !isDeleting(pod));
  // A retired worker's pod has ended as it should, and holds no place.
  const retired = finished.filter((pod) => recorded.has(pod));
  const dead = deadPods(ordinals ? [] : pods.filter((pod) => !recorded.has(pod)), now, {
    isCurrent: state.isCurrent,
    hasEnded: (pod) => isPodFinished(pod) || hasWorkerEnded(pod, state),
  });
  const live = pods.filter(isPodLive);
  const terminating = pods.filter((pod) => graceLeft(pod, now) > 0);

  // One on a dead node stays for its whole grace period, and must not hold a rollout up for that long.
  const isLeaving = (pod: Pod): boolean =>
    activityOf(pod, scheduler) !== undefined || sinceDeletion(pod, now) < LEFT_AFTER_MS;

  const held = new Set(dead.held);
  const isRolling = live.some((pod) => !state.isCurrent(pod) || state.isDisplaced(pod));
  const candidates = [...new Set([...live, ...held])]
    .map((pod) => ({
      ...candidateOf(pod, state, recorded.get(pod), isRolling),
      ...(held.has(pod) && { current: true, available: false }),
    }))
    .sort(firstToGo);
  const untilStandIn = (pod: Pod): number =>
    Math.min(untilLost(pod, now), STAND_IN_AFTER_MS - sinceDeletion(pod, now));
  const deleted = {
    lost: ordinals ? pods.filter((pod) => untilStandIn(pod) <= 0).map(ordinalOf) : [],
    isHandingOver: terminating.some((pod) => hasPreStopHook(pod) && activityOf(pod, scheduler)),
  };
  const { create, victims, goal } = ordinals
    ? chooseByOrdinal(ordinals.isSizePinned ? ordinals.size : group.replicas, candidates, ordinals, deleted)
    : chooseAny(group.replicas, candidates, terminating.filter(isLeaving).length);
  // The set shrinks from the top, so the highest pods must be among the MAX_RETIRING that are recorded.
  if (ordinals) victims.sort((a, b) => ordinalOf(b.pod) - ordinalOf(a.pod));
  const chosen = new Set(victims);
  const staying = candidates.filter((candidate) => !chosen.has(candidate));
  const { retiring, waits, blocked, waitingFor, ...removals } = planRemovals(
    state,
    victims,
    staying,
    recorded,
  );

  let resize: GroupPlan['resize'];
  if (ordinals && goal) {
    const going = new Set([...removals.drop, ...removals.force]);
    // The cache may still show an earlier pod under a name that is in use again.
    const isListed = ({ metadata }: Pod): boolean =>
      scheduler.state === 'answering' && scheduler.workers.addresses.has(metadata.name);
    const kept = pods.filter((pod) => (isPodLive(pod) ? !going.has(pod) : isListed(pod)));
    const size = nextSize(goal.size, ordinals, kept);
    if (kept.some((pod) => !isPodLive(pod) && ordinalOf(pod) >= goal.size && ordinalOf(pod) < size))
      waits.push(POLL_MS);
    // Deleting a surplus pod below one that stays would only have it made again.
    const goes = (pod: Pod): boolean => ordinalOf(pod) < goal.size || ordinalOf(pod) >= size;
    removals.drop = removals.drop.filter(goes);
    removals.force = removals.force.filter(goes);
    const surplus = victims.filter(({ pod, joined }) => joined && ordinalOf(pod) >= goal.size);
    orderFromTheTop(removals.orders, surplus, goal.size);
    resize = { size, surging: goal.surging };
    waits.push(...pods.map(untilStandIn).filter((ms) => ms > 0));
  }

  let unjoined: Pod | undefined;
  if (goal?.surging || staying.some(({ current }) => !current)) {
    // No watch tells when a new worker joins, or when a pod has outstayed its grace period.
    const awaited = staying
      .filter(({ pod, current, joined }) => current && !joined && isPodReady(pod))
      .map(({ pod }) => pod);
    const isOverdue = ({ status }: Pod): boolean =>
      now - Date.parse(findCondition(status?.conditions, 'Ready')?.lastTransitionTime ?? '') > JOIN_MS;
    waits.push(...awaited.map((pod) => (isOverdue(pod) ? SLOW_POLL_MS : POLL_MS)));
    waits.push(...terminating.filter(isLeaving).map((pod) => Math.min(graceLeft(pod, now), SLOW_POLL_MS)));
    if (scheduler.state === 'answering') unjoined = awaited.sort(byName).find(isOverdue);
  }

  const stuck = staying
    .map(({ pod }) => pod)
    .sort(byName)
    .map(podProblem)
    .find(Boolean);
  const drop = [...removals.drop, ...retired, ...dead.expired.filter(isPodFinished)];
  const cutOff = ordinals ? live.filter((pod) => ordinalOf(pod) >= ordinals.size) : [];
  const mayTakeResults = (pod: Pod): boolean => {
    const activity = activityOf(pod, scheduler);
    return activity ? activity.closing !== 'all' : sinceDeletion(pod, now) < LEFT_AFTER_MS;
  };
  const receiving = terminating.filter(mayTakeResults);
  const unsafe = [...drop, ...removals.force, ...receiving, ...cutOff].filter(
    (pod) => !isPodFinished(pod) && !hasWorkerExited(pod, group.container),
  );
  const updated = live.filter(state.isCurrent).length;
  return {
    ...removals,
    drop,
    unsafe: new Set(unsafe.map(({ metadata }) => metadata.uid)),
    outcomes: new Map([
      ...drop.filter((pod) => recorded.has(pod)).map((pod) => [pod, outcomeOfDrop(pod, scheduler)] as const),
      ...removals.force.map((pod) => [pod, 'forced'] as const),
    ]),
    create,
    earlyFailures: dead.earlyFailures,
    resize,
    report: {
      group,
      selector: compileSelector({ matchLabels: group.labels }).text,
      pods: live.map(({ metadata }) => metadata.name).sort(),
      count: live.length,
      ready: live.filter(isPodReady).length,
      updated,
      displaced: live.filter(state.isDisplaced).length,
      rolling: group.replicas > 0 && (updated < live.length || goal?.surging === true),
      leaving: victims.filter(({ pod }) => isPodLive(pod)).length,
      waitingFor,
      retiring: retiring.sort((a, b) => (a.id < b.id ? -1 : 1)),
      cancelled: staying.filter(({ pod, since }) => since !== undefined && closureOf(pod, state) === 'open')
        .length,
      warning: blocked ?? dead.backoff ?? stuck ?? (unjoined && notJoined(unjoined)),
      requeueAfterMs: soonest([...waits, dead.requeueAfterMs]),
    },
  };
}

/**
 * The orders to give now, over all groups of a cluster. The scheduler hands results to any worker that a
 * call does not name, even one that has only just joined again. So while an unsafe pod could be handed them, only the
 * unsafe pods are retired and the others wait.
 */
export function safeToRetire(plans: readonly Pick<GroupPlan, 'orders' | 'unsafe'>[]): GroupPlan['orders'] {
  const wanted = new Map(plans.flatMap(({ orders }) => [...orders]));
  const unsafe = new Set(plans.flatMap((plan) => [...plan.unsafe]));
  if ([...unsafe].every((uid) => wanted.has(uid))) return wanted;
  return new Map([...wanted].filter(([uid, { step }]) => unsafe.has(uid) || step === 'resume'));
}

/** Holds back what a StatefulSet cannot use yet. `surplus` are its joined pods past `size`, the highest first. */
function orderFromTheTop(orders: GroupPlan['orders'], surplus: readonly Candidate[], size: number): void {
  let isHeldUp = false;
  for (const { pod, busy } of surplus) {
    const step = orders.get(pod.metadata.uid)?.step;
    // Retired below a pod that stays, it would only start again and take new tasks. Those queued on it cannot wait.
    if (isHeldUp && step === 'retire' && !busy) orders.delete(pod.metadata.uid);
    isHeldUp ||= step !== 'retire' && step !== 'interrupt';
  }
  // On the way to 0 the lowest goes last: it takes the others' results, and the set can shrink to it.
  const lowest = surplus.at(-1)?.pod.metadata.uid ?? '';
  if (size === 0 && surplus.length > 1 && orders.get(lowest)?.step !== 'resume') orders.delete(lowest);
}

function planRemovals(
  state: GroupState,
  victims: readonly Candidate[],
  staying: readonly Candidate[],
  recorded: Recorded,
): Removals {
  const { group, scheduler, now } = state;
  const removals: Removals = { drop: [], force: [], orders: new Map(), retiring: [], waits: [] };
  const record = ({ metadata: { name, uid } }: Pod, time: string): unknown =>
    removals.retiring.push({ id: name, uid, time });
  // A pod that goes in place of a chosen one takes its time, or the deadline would start again.
  const relieved = staying
    .flatMap(({ since, busy, pinned }) => (since && (busy || pinned) ? since : []))
    .sort();
  for (const { pod, since, running } of victims) {
    const step = stepFor({ pod, running, since }, group, scheduler, now);
    if (step.action === 'drop' || step.action === 'force') removals[step.action].push(pod);
    if (step.action === 'order') removals.orders.set(pod.metadata.uid, step.order);
    if (since !== undefined) record(pod, since);
    else if (step.action === 'record' && removals.retiring.length < MAX_RETIRING)
      record(pod, relieved.shift() ?? formatTime(new Date(now)));
    removals.blocked ??= step.problem;
    removals.waitingFor ??= step.waitingFor;
    removals.waits.push(step.waitMs);
  }
  // A pod that is needed again may turn out to be closed. Its record is what tells the next manager to replace it.
  for (const { pod, since } of staying) {
    if (since === undefined || closureOf(pod, state) === 'open') continue;
    record(pod, since);
    removals.waits.push(POLL_MS);
  }

  for (const [pod, time] of recorded) if (!isPodLive(pod)) record(pod, time);

  for (const pod of state.pods.filter((each) => graceLeft(each, now) > 0).sort(byName)) {
    if (scheduler.state !== 'answering') break;
    const { name, uid } = pod.metadata;
    const addresses = scheduler.workers.addresses.get(name);
    const activity = activityOf(pod, scheduler);
    if (activity || sinceDeletion(pod, now) < LEFT_AFTER_MS) removals.waits.push(POLL_MS);
    if (!addresses || !activity) continue;
    if (hasPreStopHook(pod))
      removals.waitingFor ??=
        awaitedOf(name, activity) ?? `pod ${name} needs another worker to take its results`;
    // It may have joined between the look and the delete. Its grace period is the last chance for its data.
    if (recorded.has(pod) && (!hasPreStopHook(pod) || activity.isIdle))
      removals.orders.set(uid, { step: 'retire', addresses });
  }
  return removals;
}

function notJoined({ metadata }: Pod): Problem {
  const message = `Pod ${metadata.name} is Ready but has not joined the scheduler, so no old worker can go. Its log may say why`;
  return new Problem('WorkerNotJoined', message);
}

/** A retired worker exits with 0, or lingers off the scheduler. Otherwise it or its scheduler died first. */
function outcomeOfDrop(pod: Pod, scheduler: SchedulerView): Outcome {
  const { running, last } = scheduler.state === 'answering' ? scheduler.calls : {};
  const step = running?.pods.get(pod.metadata.uid) ?? last?.pods.get(pod.metadata.uid);
  if (step === 'interrupt') return 'forced';
  if (pod.status?.phase === 'Succeeded') return 'retired';
  // The scheduler notices a death before the kubelet reports it.
  const hasDied = last?.refused?.has(pod.metadata.uid) === true || (step !== undefined && step !== 'retire');
  return isPodFinished(pod) || scheduler.state === 'absent' || hasDied ? 'interrupted' : 'retired';
}

/** Less those whose pod is gone. */
function recordedTimes({ group, pods }: Pick<GroupState, 'group' | 'pods'>): Recorded {
  const times = new Map<Pod, string>();
  if (group.retiring.length === 0) return times;
  const byPodName = new Map(pods.map((pod) => [pod.metadata.name, pod]));
  const names = new Set(byPodName.keys());
  for (const { id, uid, time } of group.retiring) {
    const pod = byPodName.get(podNamedBy(id, names) ?? '');
    if (pod && (uid ?? pod.metadata.uid) === pod.metadata.uid) times.set(pod, time);
  }
  return times;
}
