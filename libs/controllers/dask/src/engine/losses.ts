import { isDeleting, keyOf, type ObjectKey, type Pod } from '@tutti/kube';
import { EventRecorder, findCondition, isPodReady, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Loss } from '../scheduler-rpc/answers.ts';
import { type Call, SCHEDULER_ERROR } from '../scheduler-rpc/client.ts';
import { readLosses } from '../scheduler-rpc/operations.ts';
import type { DaskCluster, WorkerGroup } from './model.ts';
import { containerStatusOf, isRunning } from './pods.ts';
import { SchedulerContact } from './scheduler/contact.ts';
import { SchedulerSessions } from './scheduler/session.ts';
import { aliveSchedulers } from './scheduler/state.ts';
import type { SchedulerView } from './workers/removal.ts';

/** A pod that is deleted by force is gone from the API a moment before its worker is. */
const SETTLE_MS = 3_000;
/** Nothing in a pod shows that its nanny has restarted a worker, as for its memory. */
const POLL_MS = 5 * 60_000;
const GIVE_UP_MS = 120_000;
/** The scheduler's clock may be this far behind. */
const SKEW_SECONDS = 60;
/** A scheduler that stops this soon after it was found idle was replaced or evicted for that reason. */
const JUST_IDLE_MS = 15_000;

const SAME_LOSS_SECONDS = 0.01;

/** The scheduler's log of all workers. Each has one of its own too, under its address, and that is always readable. */
const ALL = 'all';
const MAX_TOPICS = 100;
/** More than a log holds. */
const MAX_REPORTED = 2000;

interface Memory {
  /** The cluster's. */
  uid: string;
  /** The running workers, by pod uid. Their addresses are known if the scheduler has listed them. */
  workers: Map<string, { restarts: number; addresses?: readonly string[] }>;
  /** The scheduler's process, once it has been Ready. */
  scheduler?: { name: string; uid: string; restarts: number };
  /** When workers were seen to end that the scheduler has not been asked about. */
  ended?: { first: number; last: number; topics: Set<string> };
  /** By the scheduler's clock: before when losses are an earlier manager's to report, and the times of those reported. */
  since: number;
  reported: number[];
  pollAt: number;
}

/** Tells in a Warning when results are lost. It asks a scheduler after a worker has ended unretired, and now and then. */
@injectable()
export class LossReporter {
  private readonly memories = new Map<string, Memory>();

  constructor(
    @inject(SchedulerContact) private readonly contact: SchedulerContact,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  /** Returns when to look again. */
  async report(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    groups: readonly { group: WorkerGroup; pods: readonly Pod[] }[],
    view: SchedulerView,
  ): Promise<number | undefined> {
    const memory = this.memoryOf(cluster);
    const now = Date.now();
    this.noteScheduler(memory, cluster, schedulerPods);
    for (const topic of this.noteWorkers(memory, cluster, groups, view)) {
      memory.ended ??= { first: now, last: now, topics: new Set() };
      memory.ended.topics.add(topic);
      memory.ended.last = now;
    }

    const [pod] = aliveSchedulers(cluster.scheduler, schedulerPods);
    if (!pod || now > (memory.ended?.last ?? Infinity) + GIVE_UP_MS) memory.ended = undefined;
    if (!pod) return undefined;
    const { ended } = memory;
    const dueAt = ended ? ended.first + SETTLE_MS : memory.pollAt;
    if (now < dueAt) return dueAt - now;

    memory.pollAt = now + POLL_MS;
    const own = [...(ended?.topics ?? [])].filter((topic) => topic !== ALL);
    const needsAll = !ended || ended.topics.has(ALL) || own.length > MAX_TOPICS;
    const topics = [...own.slice(0, MAX_TOPICS), ...(needsAll ? [ALL] : [])];
    const asked = await this.contact.ask(context, cluster, pod, (call) => lossesIn(call, topics), {
      startsRelay: ended !== undefined,
    });
    if (asked.state === 'unreachable')
      return ended ? Math.max((asked.retryAt ?? 0) - now, SETTLE_MS) : POLL_MS;

    const news: Loss[] = [];
    for (const loss of asked.answer.losses) {
      // The same loss has one time in the worker's log, and another a moment later in that of all.
      const isKnown = memory.reported.some((time) => Math.abs(time - loss.time) < SAME_LOSS_SECONDS);
      if (loss.time > memory.since && !isKnown) news.push(loss);
      if (!isKnown) memory.reported = [...memory.reported.slice(-MAX_REPORTED), loss.time];
    }
    if (news.length > 0 || (ended && !asked.answer.isComplete))
      this.events.warning(cluster.owner, 'ResultsLost', describeLosses(news));
    memory.ended = ended && ended.last + SETTLE_MS > now ? { ...ended, first: ended.last } : undefined;
    return memory.ended ? SETTLE_MS : POLL_MS;
  }

  forget(cluster: ObjectKey): void {
    this.memories.delete(keyOf(cluster));
  }

  private memoryOf({ owner: { metadata } }: DaskCluster): Memory {
    const known = this.memories.get(keyOf(metadata));
    if (known?.uid === metadata.uid) return known;
    const memory: Memory = {
      uid: metadata.uid,
      workers: new Map(),
      since: Date.now() / 1000 - SKEW_SECONDS,
      reported: [],
      pollAt: Date.now() + POLL_MS,
    };
    this.memories.set(keyOf(metadata), memory);
    return memory;
  }

  /** Returns the logs that tell of workers which have just ended, and were not retired by Tutti. */
  private noteWorkers(
    memory: Memory,
    { owner }: DaskCluster,
    groups: readonly { group: WorkerGroup; pods: readonly Pod[] }[],
    view: SchedulerView,
  ): string[] {
    const earlier = memory.workers;
    memory.workers = new Map();
    for (const { group, pods } of groups)
      for (const pod of pods.filter((each) => isRunning(each, group.container) && !isCutOff(each))) {
        const { uid, name } = pod.metadata;
        const restarts = restartsOf(pod, group.container);
        const known = earlier.get(uid);
        const worker = known?.restarts === restarts ? known : { restarts };
        // A nanny may start another worker, at another address, so only a deleted pod's are sure to be its last.
        if (view.state === 'answering' && isDeleting(pod))
          worker.addresses = view.workers.addresses.get(name) ?? worker.addresses;
        memory.workers.set(uid, worker);
      }

    const { running, last } = this.sessions.find(owner)?.calls ?? {};
    // Dask counts a worker that dies during its retirement as retired.
    const hasCrashed = (uid: string): boolean =>
      groups.some(({ group, pods }) =>
        pods.some((pod) => pod.metadata.uid === uid && hasFailed(pod, group.container)),
      );
    const isRetired = (uid: string): boolean =>
      (running?.pods.get(uid) === 'retire' || (last?.pods.get(uid) === 'retire' && !last.problem)) &&
      !hasCrashed(uid);
    return [...earlier].flatMap(([uid, worker]) =>
      memory.workers.get(uid) === worker || isRetired(uid) ? [] : (worker.addresses ?? ALL),
    );
  }

  private noteScheduler(memory: Memory, { owner, scheduler }: DaskCluster, pods: readonly Pod[]): void {
    const { container } = scheduler;
    const known = memory.scheduler;
    const pod = pods.find(({ metadata }) => metadata.uid === known?.uid);
    if (
      known &&
      pod &&
      !isDeleting(pod) &&
      isRunning(pod, container) &&
      restartsOf(pod, container) === known.restarts
    )
      return;
    const wasIdle = Date.now() < (this.sessions.find(owner)?.idleAt ?? 0) + JUST_IDLE_MS;
    if (known && !wasIdle) {
      const message = `The scheduler in pod ${known.name} has stopped. Any tasks and results that it had are lost`;
      this.events.warning(owner, 'ResultsLost', message);
    }
    const ready = aliveSchedulers(scheduler, pods).find(isPodReady);
    memory.scheduler = ready && {
      name: ready.metadata.name,
      uid: ready.metadata.uid,
      restarts: restartsOf(ready, container),
    };
  }
}

/** A log that the scheduler does not give out must not count against its other calls. */
async function lossesIn(
  call: Call,
  topics: readonly string[],
): Promise<{ losses: Loss[]; isComplete: boolean }> {
  const losses: Loss[] = [];
  try {
    for (const topic of topics) losses.push(...(await readLosses(call, topic)));
    return { losses, isComplete: true };
  } catch (error) {
    if (error instanceof Problem && error.reason === SCHEDULER_ERROR) return { losses, isComplete: false };
    throw error;
  }
}

/** On a node that has stopped reporting, only `Ready` is changed, and the containers seem to run on. */
function isCutOff({ spec, status }: Pod): boolean {
  const is = (type: string): string | undefined => findCondition(status?.conditions, type)?.status;
  return is('Ready') === 'False' && is('ContainersReady') === 'True' && !spec.readinessGates?.length;
}

function hasFailed(pod: Pod, container: string): boolean {
  const { state, lastState } = containerStatusOf(pod, container) ?? {};
  return !isDeleting(pod) && ((state?.terminated ?? lastState?.terminated)?.exitCode ?? 0) !== 0;
}

function restartsOf(pod: Pod, container: string): number {
  return containerStatusOf(pod, container)?.restartCount ?? 0;
}

/** There are no `losses` when the scheduler does not tell. */
function describeLosses(losses: readonly Loss[]): string {
  const workers = losses.length > 1 ? `${losses.length} workers` : 'A worker';
  if (losses.length === 0 || !losses.every(({ results }) => results))
    return `${workers} may have left without handing over. Any results held only there are lost`;
  const sum = (kind: 'computed' | 'scattered'): number =>
    losses.reduce((total, { results }) => total + (results?.[kind] ?? 0), 0);
  return (
    `${workers} left without handing over. Scattered values lost for good: ${sum('scattered')}. ` +
    `Results that have to be computed again: ${sum('computed')}`
  );
}
