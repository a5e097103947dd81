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
import { hasWorkerExited, isRunning, untilLost } from '../pods.ts';
import { podNamedBy } from '../scheduler/joined-workers.ts';
import { type Candidate, chooseAny, chooseByOrdinal, nextSize, ordinalOf, type Ordinals } from './choice.ts';
import { contentsOf, POLL_MS, type SchedulerView, stepFor } from './removal.ts';

/** Keeps the status, and each call to the scheduler, small. Further pods wait their turn. */
const MAX_RETIRING = 500;

/** A new pod that has been Ready for this long without joining is reported, and looked for less often. */
const JOIN_MS = 60_000;
const SLOW_POLL_MS = 10_000;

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
  /** The addresses to retire, by pod uid. */
  retire: Map<string, readonly string[]>;
  /** The uids of pods that must not be handed results: they go whatever they hold, and a worker may still run in them. */
  unsafe: Set<string>;
  /** For the pods in `drop` and `force` that have a stored retirement: how their deletion ends it. */
  outcomes: Map<Pod, Outcome>;
  report: GroupReport;
}

/** The times of stored retirements, by pod. */
type Recorded = ReadonlyMap<Pod, string>;

/** What is done about the pods that are on their way out. */
interface Removals extends Pick<GroupPlan, 'drop' | 'force' | 'retire'> {
  retiring: Retirement[];
  waits: (number | undefined)[];
  blocked?: Problem;
}

/** Whether a pod may have to go. Otherwise the scheduler is left alone. */
export function needsScheduler(state: Omit<GroupState, 'scheduler'>): boolean {
  const { group, pods, isCurrent, isDisplaced, ordinals, now } = state;
  const live = pods.filter(isPodLive);
  return (
    Math.max(live.length, ordinals?.size ?? 0) > group.replicas ||
    ordinals?.surging === true ||
    live.some((pod) => !isCurrent(pod) || isDisplaced(pod) || hasWorkerExited(pod, group.container)) ||
    [...recordedTimes(state).keys()].some((pod) => isPodLive(pod) || graceLeft(pod, now) > 0)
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

  const held = new Set(dead.held);
  const candidates = [...new Set([...live, ...held])]
    .map((pod) => ({
      ...candidateOf(pod, state, recorded),
      ...(held.has(pod) && { current: true, available: false }),
    }))
    .sort(firstToGo);
  const lost = pods.filter((pod) => untilLost(pod, now) <= 0).map(ordinalOf);
  const { create, victims, goal } = ordinals
    ? chooseByOrdinal(ordinals.isSizePinned ? ordinals.size : group.replicas, candidates, ordinals, lost)
    : chooseAny(group.replicas, candidates, terminating.length);
  // The set shrinks from the top, so the highest pods must be among the MAX_RETIRING that are recorded.
  if (ordinals) victims.sort((a, b) => ordinalOf(b.pod) - ordinalOf(a.pod));
  const { retiring, waits, blocked, ...removals } = planRemovals(state, victims, recorded);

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
    // On the way to 0 the lowest goes last: it takes the others' results, and the set can shrink to it.
    const lowest = victims.findLast(({ pod }) => removals.retire.has(pod.metadata.uid));
    if (goal.size === 0 && lowest && removals.retire.size > 1)
      removals.retire.delete(lowest.pod.metadata.uid);
    resize = { size, surging: goal.surging };
    waits.push(...pods.map((pod) => untilLost(pod, now)).filter((ms) => ms > 0));
  }

  const chosen = new Set(victims);
  const staying = candidates.filter((candidate) => !chosen.has(candidate));
  let unjoined: Pod | undefined;
  if (goal?.surging || staying.some(({ current }) => !current)) {
    // No watch tells when a new worker joins, or when a pod has outstayed its grace period.
    const awaited = staying
      .filter(({ pod, current, joined }) => current && !joined && isPodReady(pod))
      .map(({ pod }) => pod);
    const isOverdue = ({ status }: Pod): boolean =>
      now - Date.parse(findCondition(status?.conditions, 'Ready')?.lastTransitionTime ?? '') > JOIN_MS;
    waits.push(...awaited.map((pod) => (isOverdue(pod) ? SLOW_POLL_MS : POLL_MS)));
    waits.push(...terminating.map((pod) => graceLeft(pod, now)));
    if (scheduler.state === 'answering') unjoined = awaited.sort(byName).find(isOverdue);
  }

  const stuck = staying
    .map(({ pod }) => pod)
    .sort(byName)
    .map(podProblem)
    .find(Boolean);
  const drop = [...removals.drop, ...retired, ...dead.expired.filter(isPodFinished)];
  const cutOff = ordinals ? live.filter((pod) => ordinalOf(pod) >= ordinals.size) : [];
  const unsafe = [...drop, ...removals.force, ...terminating, ...cutOff].filter(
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
      retiring: retiring.sort((a, b) => (a.id < b.id ? -1 : 1)),
      cancelled: staying.filter(({ since }) => since !== undefined).length,
      warning: blocked ?? dead.backoff ?? stuck ?? (unjoined && notJoined(unjoined)),
      requeueAfterMs: soonest([...waits, dead.requeueAfterMs]),
    },
  };
}

/**
 * The addresses to retire now, by pod uid, over all groups of a cluster. The scheduler hands results to any worker that a
 * call does not name, even one that has only just joined again. So while an unsafe pod could be handed them, only the
 * unsafe pods are retired and the others wait.
 */
export function safeToRetire(plans: readonly Pick<GroupPlan, 'retire' | 'unsafe'>[]): GroupPlan['retire'] {
  const wanted = new Map(plans.flatMap(({ retire }) => [...retire]));
  const unsafe = new Set(plans.flatMap((plan) => [...plan.unsafe]));
  if ([...unsafe].every((uid) => wanted.has(uid))) return wanted;
  return new Map([...wanted].filter(([uid]) => unsafe.has(uid)));
}

function planRemovals(state: GroupState, victims: readonly Candidate[], recorded: Recorded): Removals {
  const { group, scheduler, now } = state;
  const removals: Removals = { drop: [], force: [], retire: new Map(), retiring: [], waits: [] };
  const record = ({ metadata: { name, uid } }: Pod, time: string): unknown =>
    removals.retiring.push({ id: name, uid, time });
  // An empty pod that goes in place of a chosen one takes its time, or the deadline would start again.
  const chosen = new Set(victims.map(({ pod }) => pod));
  const relieved = [...recorded]
    .filter(([pod]) => isPodLive(pod) && !chosen.has(pod) && contentsOf(pod, scheduler) === 'occupied')
    .map(([, time]) => time)
    .sort();
  for (const { pod, since, running } of victims) {
    const step = stepFor({ pod, running, since }, group, scheduler, now);
    if (step.action === 'drop' || step.action === 'force') removals[step.action].push(pod);
    if (step.action === 'retire') removals.retire.set(pod.metadata.uid, step.addresses);
    if (since !== undefined) record(pod, since);
    else if (step.action === 'record' && removals.retiring.length < MAX_RETIRING)
      record(pod, relieved.shift() ?? formatTime(new Date(now)));
    removals.blocked ??= step.problem;
    removals.waits.push(step.waitMs);
  }

  for (const [pod, time] of recorded) {
    if (isPodLive(pod)) continue;
    record(pod, time);
    if (graceLeft(pod, now) === 0 || scheduler.state !== 'answering' || scheduler.contents) continue;
    // It may have joined between the look and the delete. Its grace period is the last chance for its data.
    const addresses = scheduler.workers.addresses.get(pod.metadata.name);
    if (addresses) removals.retire.set(pod.metadata.uid, addresses);
    removals.waits.push(POLL_MS);
  }
  return removals;
}

function notJoined({ metadata }: Pod): Problem {
  const message = `Pod ${metadata.name} is Ready but has not joined the scheduler, so no old worker can go. Its log may say why`;
  return new Problem('WorkerNotJoined', message);
}

/** A retired worker exits with 0, or lingers off the scheduler. Otherwise it or its scheduler died first. */
function outcomeOfDrop(pod: Pod, scheduler: SchedulerView): Outcome {
  if (pod.status?.phase === 'Succeeded') return 'retired';
  // The scheduler notices a death before the kubelet reports it.
  const wasRefused = scheduler.state === 'answering' && scheduler.calls.last?.refused?.has(pod.metadata.uid);
  return isPodFinished(pod) || scheduler.state === 'absent' || wasRefused ? 'interrupted' : 'retired';
}

/** Its worker has exited for good, and only a sidecar keeps the pod running. */
function hasWorkerEnded(pod: Pod, { group, scheduler }: GroupState): boolean {
  return (
    hasWorkerExited(pod, group.container) &&
    !(scheduler.state === 'answering' && scheduler.workers.addresses.has(pod.metadata.name))
  );
}

function candidateOf(pod: Pod, state: GroupState, recorded: Recorded): Candidate {
  const { group, scheduler } = state;
  const { name, uid } = pod.metadata;
  // Another of its containers may run a worker too.
  const exited = hasWorkerExited(pod, group.container);
  const running = exited || isRunning(pod, group.container);
  const since = recorded.get(pod);
  const answer = scheduler.state === 'answering' ? scheduler : undefined;
  // Without the scheduler's word, whatever runs may have joined.
  const joined = answer
    ? answer.workers.addresses.has(name) && !isPodFinished(pod)
    : scheduler.state !== 'absent' && running;
  const current = state.isCurrent(pod) && !state.isDisplaced(pod) && !hasWorkerEnded(pod, state);
  // A new pod must be Ready to take over. An old one that has joined holds data, Ready or not.
  const available = joined && (!current || isPodReady(pod));
  // An unmatched worker may be this pod's, so we cannot conclude that it has left.
  const departed =
    answer !== undefined &&
    !joined &&
    (answer.calls.last?.pods.has(uid) === true || (since !== undefined && answer.workers.unmatched === 0));
  const pinned = contentsOf(pod, scheduler) === 'occupied';
  return { pod, running, current, joined, available, pinned, departed, since };
}

/** What has least to lose comes first. A choice once recorded is kept, and the newest has least data. */
function firstToGo(a: Candidate, b: Candidate): number {
  return (
    Number(isPodLive(a.pod)) - Number(isPodLive(b.pod)) ||
    Number(a.joined) - Number(b.joined) ||
    Number(a.running) - Number(b.running) ||
    Number(a.pinned) - Number(b.pinned) ||
    Number(a.since === undefined) - Number(b.since === undefined) ||
    Number(isPodReady(a.pod)) - Number(isPodReady(b.pod)) ||
    Date.parse(b.pod.metadata.creationTimestamp) - Date.parse(a.pod.metadata.creationTimestamp) ||
    byName(a.pod, b.pod)
  );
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
