import { formatTime, isDeleting, type Pod } from '@tutti/kube';
import {
  deadPods,
  graceLeft,
  isPodFinished,
  isPodLive,
  isPodReady,
  planPodSet,
  podProblem,
  type Problem,
} from '@tutti/runtime';
import type { Outcome } from './metrics.ts';
import { type GroupReport, type Retirement, REVISION_KEY, type WorkerGroup } from './model.ts';
import { byName, isRunning } from './pods.ts';
import { POLL_MS, type SchedulerView, stepFor } from './removal.ts';
import { podNamedBy } from './roster.ts';

/** Keeps the status, and each call to the scheduler, small. Further pods wait their turn. */
const MAX_RETIRING = 500;

export interface GroupState {
  group: WorkerGroup;
  /** All that the group owns. */
  pods: readonly Pod[];
  /** Absent while no pod can be made. Then none counts as outdated. */
  revision?: string;
  scheduler: SchedulerView;
  now: number;
}

export interface GroupPlan {
  create: number;
  /** Pods that hold no data, as long as they are as they were seen. */
  drop: Pod[];
  /** Pods to delete although they may hold data. */
  force: Pod[];
  /** The addresses to retire, by pod name. */
  retire: Map<string, readonly string[]>;
  /** For the pods in `drop` and `force` that have a stored retirement: how their deletion ends it. */
  outcomes: Map<Pod, Outcome>;
  report: GroupReport;
}

interface Candidate {
  pod: Pod;
  current: boolean;
  available: boolean;
  running: boolean;
  joined: boolean;
  /** The time of its stored retirement. */
  since?: string;
}

/** Whether a pod may have to go. Otherwise the scheduler is left alone. */
export function needsScheduler(state: Omit<GroupState, 'scheduler'>): boolean {
  const { group, pods, revision, now } = state;
  const live = pods.filter(isPodLive);
  const recorded = recordedTimes(state);
  return (
    live.length > group.replicas ||
    live.some((pod) => !isCurrent(pod, revision)) ||
    pods.some((pod) => recorded.has(pod.metadata.name) && (isPodLive(pod) || graceLeft(pod, now) > 0))
  );
}

/** The next step in scaling and rolling one group of workers. */
export function planGroup(state: GroupState): GroupPlan {
  const { group, pods, scheduler, now } = state;
  const recorded = recordedTimes(state);
  const isRecorded = (pod: Pod): boolean => recorded.has(pod.metadata.name);
  // A retired worker's pod has ended as it should, and holds no place.
  const retired = pods.filter((pod) => isRecorded(pod) && isPodFinished(pod) && !isDeleting(pod));
  const dead = deadPods(
    pods.filter((pod) => !isRecorded(pod)),
    now,
  );
  const live = pods.filter(isPodLive);
  const terminating = pods.filter((pod) => graceLeft(pod, now) > 0);

  const candidates = [...live, ...dead.held].map((pod) => candidateOf(pod, state, recorded)).sort(firstToGo);
  const isDeparted = (candidate: Candidate): boolean => hasDeparted(candidate, scheduler);
  const departed = candidates.filter(isDeparted);
  const members = candidates.filter((candidate) => !isDeparted(candidate));
  const leaving = departed.length + terminating.length;
  const { create, remove } = planPodSet({ replicas: group.replicas, members, leaving });
  const victims = new Set([...departed, ...remove]);

  const plan = { drop: [] as Pod[], force: [] as Pod[], retire: new Map<string, readonly string[]>() };
  const retiring: Retirement[] = [];
  const waits = [dead.requeueAfterMs];
  let blocked: Problem | undefined;
  for (const { pod, since, running } of victims) {
    const id = pod.metadata.name;
    const step = stepFor({ pod, running, since }, group, scheduler, now);
    if (step.action === 'drop' || step.action === 'force') plan[step.action].push(pod);
    if (step.action === 'retire') plan.retire.set(id, step.addresses);
    if (since !== undefined) retiring.push({ id, time: since });
    else if (step.action === 'record' && retiring.length < MAX_RETIRING)
      retiring.push({ id, time: formatTime(new Date(now)) });
    blocked ??= step.problem;
    waits.push(step.waitMs);
  }

  for (const pod of pods.filter((each) => !isPodLive(each))) {
    const id = pod.metadata.name;
    const time = recorded.get(id);
    if (time === undefined) continue;
    retiring.push({ id, time });
    if (graceLeft(pod, now) === 0 || scheduler.state !== 'answering') continue;
    // It may have joined between the look and the delete. Its grace period is the last chance for its data.
    const addresses = scheduler.roster.addresses.get(id);
    if (addresses) plan.retire.set(id, addresses);
    waits.push(POLL_MS);
  }

  const staying = members.filter((member) => !victims.has(member));
  if (staying.some(({ current }) => !current)) {
    // No watch tells when a new worker joins, or when a pod has outstayed its grace period.
    if (staying.some(({ pod, current, joined }) => current && !joined && isPodReady(pod)))
      waits.push(POLL_MS);
    waits.push(...terminating.map((pod) => graceLeft(pod, now)));
  }

  const stuck = staying
    .map(({ pod }) => pod)
    .sort(byName)
    .map(podProblem)
    .find(Boolean);
  const drop = [...plan.drop, ...retired, ...dead.expired];
  return {
    ...plan,
    drop,
    outcomes: new Map([
      ...drop.filter(isRecorded).map((pod) => [pod, outcomeOfDrop(pod, scheduler)] as const),
      ...plan.force.map((pod) => [pod, 'forced'] as const),
    ]),
    create: state.revision === undefined ? 0 : create,
    report: {
      group,
      count: live.length,
      ready: live.filter(isPodReady).length,
      updated: live.filter((pod) => isCurrent(pod, state.revision)).length,
      leaving: [...victims].filter(({ pod }) => isPodLive(pod)).length,
      retiring: retiring.sort((a, b) => (a.id < b.id ? -1 : 1)),
      cancelled: staying.filter(({ since }) => since !== undefined).length,
      trouble: blocked ?? stuck,
      requeueAfterMs: soonest(waits),
    },
  };
}

export function soonest(waits: readonly (number | undefined)[]): number | undefined {
  const least = waits.reduce<number>((min, wait) => Math.min(min, wait ?? Infinity), Infinity);
  return least === Infinity ? undefined : least;
}

/** A retired worker exits with 0, or lingers off the scheduler. Otherwise it or its scheduler died first. */
function outcomeOfDrop(pod: Pod, scheduler: SchedulerView): Outcome {
  if (pod.status?.phase === 'Succeeded') return 'retired';
  return isPodFinished(pod) || scheduler.state === 'absent' ? 'interrupted' : 'retired';
}

function candidateOf(pod: Pod, state: GroupState, recorded: ReadonlyMap<string, string>): Candidate {
  const { group, scheduler, revision } = state;
  const { name } = pod.metadata;
  const running = isRunning(pod, group.container);
  const current = isCurrent(pod, revision);
  // Without the scheduler's word, whatever runs may have joined.
  const joined =
    scheduler.state === 'answering'
      ? scheduler.roster.addresses.has(name) && !isPodFinished(pod)
      : scheduler.state !== 'absent' && running;
  // A new pod must be Ready to take over. An old one that has joined holds data, Ready or not.
  const available = joined && (!current || isPodReady(pod));
  return { pod, running, current, joined, available, since: recorded.get(name) };
}

/** A retired worker never comes back to work, so scaling up cannot cancel its removal. */
function hasDeparted({ pod, joined, since }: Candidate, scheduler: SchedulerView): boolean {
  if (scheduler.state !== 'answering' || joined) return false;
  const asked = scheduler.calls.last?.pods.has(pod.metadata.name) ?? false;
  // While some worker matches no pod, a pod's absence from the roster proves nothing.
  return asked || (since !== undefined && scheduler.roster.strangers === 0);
}

/** What has least to lose comes first. A choice once recorded is kept, and the newest has least data. */
function firstToGo(a: Candidate, b: Candidate): number {
  return (
    Number(a.joined) - Number(b.joined) ||
    Number(a.running) - Number(b.running) ||
    Number(a.since === undefined) - Number(b.since === undefined) ||
    Number(isPodReady(a.pod)) - Number(isPodReady(b.pod)) ||
    Date.parse(b.pod.metadata.creationTimestamp) - Date.parse(a.pod.metadata.creationTimestamp) ||
    byName(a.pod, b.pod)
  );
}

/** A pod with no revision is the upstream operator's, and is about to be given the present one. */
function isCurrent(pod: Pod, revision: string | undefined): boolean {
  return revision === undefined || (pod.metadata.labels?.[REVISION_KEY] ?? revision) === revision;
}

/** The stored retirements by pod name, less those whose pod is gone. */
function recordedTimes({ group, pods }: Pick<GroupState, 'group' | 'pods'>): Map<string, string> {
  const names = new Set(pods.map(({ metadata }) => metadata.name));
  const times = new Map<string, string>();
  for (const { id, time } of group.retiring) {
    const name = podNamedBy(id, names);
    if (name !== undefined) times.set(name, time);
  }
  return times;
}
