import { isDeleting, keyOf, type ObjectKey, type Pod } from '@tutti/kube';
import { EventRecorder, isPodReady, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Loss } from '../scheduler-rpc/answers.ts';
import { SCHEDULER_ERROR } from '../scheduler-rpc/client.ts';
import { readEvents } from '../scheduler-rpc/operations.ts';
import type { DaskCluster, WorkerGroup } from './model.ts';
import { isRunning } from './pods.ts';
import { SchedulerContact } from './scheduler/contact.ts';
import { SchedulerSessions } from './scheduler/session.ts';
import { aliveSchedulers } from './scheduler/state.ts';

/** A pod that is deleted by force is gone from the API a moment before its worker is. */
const SETTLE_MS = 3_000;
const GIVE_UP_MS = 120_000;
/** The scheduler's clock may be this far behind. */
const SKEW_SECONDS = 60;
/** A scheduler that stops this soon after it was found idle was replaced or evicted for that reason. */
const JUST_IDLE_MS = 15_000;

interface Memory {
  /** The cluster's. */
  uid: string;
  /** The restart count of each running worker, by pod uid. */
  workers: Map<string, number>;
  /** The scheduler's process, once it has been Ready. */
  scheduler?: { name: string; uid: string; restarts: number };
  /** When workers were seen to end that the scheduler has not been asked about. */
  ended?: { first: number; last: number };
  /** Losses up to this time, by the scheduler's clock, have been reported. */
  reportedUntil: number;
}

/** Tells in a Warning when results are lost. It asks a scheduler only after a worker has ended unretired. */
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
  ): Promise<number | undefined> {
    const memory = this.memoryOf(cluster);
    const now = Date.now();
    this.noteScheduler(memory, cluster, schedulerPods);
    if (this.noteWorkers(memory, cluster, groups))
      memory.ended = { first: memory.ended?.first ?? now, last: now };

    const { ended } = memory;
    const [pod] = aliveSchedulers(cluster.scheduler, schedulerPods);
    if (!ended || !pod || now > ended.last + GIVE_UP_MS) return (memory.ended = undefined);
    if (now < ended.first + SETTLE_MS) return ended.first + SETTLE_MS - now;
    const asked = await this.contact.ask(context, cluster, pod, (call) =>
      readEvents(call).catch((error: unknown) => {
        // The log may be too large or blocked, which must not count against the scheduler's other calls.
        if (!(error instanceof Problem) || error.reason !== SCHEDULER_ERROR) throw error;
        return undefined;
      }),
    );
    if (asked.state === 'unreachable') return Math.max((asked.retryAt ?? 0) - now, SETTLE_MS);

    const losses = asked.answer?.losses.filter(({ time }) => time > memory.reportedUntil);
    memory.reportedUntil = Math.max(memory.reportedUntil, asked.answer?.lastAt ?? 0);
    if (losses?.length !== 0) this.events.warning(cluster.owner, 'ResultsLost', describeLosses(losses));
    memory.ended = ended.last + SETTLE_MS > now ? { first: ended.last, last: ended.last } : undefined;
    return memory.ended && SETTLE_MS;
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
      reportedUntil: Date.now() / 1000 - SKEW_SECONDS,
    };
    this.memories.set(keyOf(metadata), memory);
    return memory;
  }

  /** Returns whether a worker has ended that was not retired by Tutti. */
  private noteWorkers(
    memory: Memory,
    { owner }: DaskCluster,
    groups: readonly { group: WorkerGroup; pods: readonly Pod[] }[],
  ): boolean {
    const earlier = memory.workers;
    memory.workers = new Map();
    for (const { group, pods } of groups)
      for (const pod of pods)
        if (isRunning(pod, group.container))
          memory.workers.set(pod.metadata.uid, restartsOf(pod, group.container));

    const { running, last } = this.sessions.find(owner)?.calls ?? {};
    const isRetired = (uid: string): boolean =>
      running?.pods.get(uid) === 'retire' || (last?.pods.get(uid) === 'retire' && !last.problem);
    for (const [uid, restarts] of earlier)
      if (memory.workers.get(uid) !== restarts && !isRetired(uid)) return true;
    return false;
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

function restartsOf({ status }: Pod, container: string): number {
  return status?.containerStatuses?.find(({ name }) => name === container)?.restartCount ?? 0;
}

/** `losses` is absent when the scheduler does not tell. */
export function describeLosses(losses: readonly Loss[] | undefined): string {
  const workers = losses && losses.length > 1 ? `${losses.length} workers` : 'A worker';
  if (!losses?.every(({ results }) => results))
    return `${workers} may have left without handing over. Any results held only there are lost`;
  const sum = (kind: 'computed' | 'scattered'): number =>
    losses.reduce((total, { results }) => total + (results?.[kind] ?? 0), 0);
  return (
    `${workers} left without handing over. Scattered values lost for good: ${sum('scattered')}. ` +
    `Results that have to be computed again: ${sum('computed')}`
  );
}
