import type { Pod } from '@tutti/kube';
import { isPodReady, ObjectMemory, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskWorker, SchedulerApi, type SchedulerEndpoint } from '../scheduler-api/client.ts';
import type { Adaptive, DaskCluster, WorkerGroup } from './model.ts';
import { matchWorkers } from './scheduler/joined-workers.ts';
import { Backoff } from './scheduler/session.ts';
import { aliveSchedulers, endpointOf } from './scheduler/state.ts';

const DEFAULT_COOLDOWN_SECONDS = 15;
const ADAPTIVE_POLL_MS = 2_000;
const IDLE_POLL_MS = 5_000;
const FORGET_AFTER_MS = 120_000;

export interface Demand {
  /** What each adaptive group's replicas should be now. */
  replicas: Map<WorkerGroup, number>;
  idle: boolean;
  problem?: Problem;
  requeueAfterMs?: number;
}

interface AdaptiveGroup {
  group: WorkerGroup;
  adaptive: Adaptive;
  pods: readonly Pod[];
}

interface WorkerCount {
  /** Workers that have joined from anywhere but the adaptive groups. */
  others: number;
  /** By the uid of the group's owner. */
  workersPerPod: Map<string, number>;
}

interface Sample {
  /** What was asked, and of which pod. */
  topic: string;
  takenAt: number;
  load?: { target: number; count: WorkerCount };
  idleForMs?: number;
  /** Since when every sample has shown a scheduler without the API unused. */
  unusedSince?: number;
}

/** Losing it only delays a scale-down or an idle cluster's deletion, so it is not stored. */
interface Memory {
  backoff: Backoff;
  cooldowns: Map<string, Cooldown>;
  sample?: Sample;
}

/** Polls the scheduler of a cluster that is adaptive or has an idle timeout, and no other. */
@injectable()
export class DemandWatcher {
  private readonly memories = new ObjectMemory<Memory>(FORGET_AFTER_MS, () => ({
    backoff: new Backoff(),
    cooldowns: new Map(),
  }));

  constructor(@inject(SchedulerApi) private readonly api: SchedulerApi) {}

  async observe(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    podsOf: ReadonlyMap<WorkerGroup, readonly Pod[]>,
  ): Promise<Demand> {
    const { owner, scheduler, idleTimeoutSeconds = 0 } = cluster;
    const groups = cluster.workerGroups.flatMap((group) =>
      group.adaptive ? [{ group, adaptive: group.adaptive, pods: podsOf.get(group) ?? [] }] : [],
    );
    const asks = { load: groups.length > 0, idleness: idleTimeoutSeconds > 0 };
    if (!asks.load && !asks.idleness) {
      this.memories.forget(owner);
      return { replicas: new Map(), idle: false };
    }
    const memory = this.memories.open(owner);

    const [pod, another] = aliveSchedulers(scheduler, schedulerPods);
    const endpoint = pod && !another && isPodReady(pod) ? endpointOf(scheduler, pod) : undefined;
    const period = asks.load ? ADAPTIVE_POLL_MS : IDLE_POLL_MS;
    const answer =
      endpoint &&
      (await memory.backoff.ask(endpoint, () =>
        this.sample(context, endpoint, groups, asks, period, memory.sample),
      ));
    const unreachable = answer && 'problem' in answer ? answer : undefined;
    const sample = (memory.sample = answer && 'takenAt' in answer ? answer : undefined);

    const now = Date.now();
    const wanted = sample?.load && wantedPods(sample.load, groups);
    const earlier = memory.cooldowns;
    memory.cooldowns = new Map();
    const replicas = groups.map(({ group, adaptive }, index) => {
      const cooldown = earlier.get(group.owner.metadata.uid) ?? new Cooldown();
      memory.cooldowns.set(group.owner.metadata.uid, cooldown);
      return [group, cooldown.next(group.replicas, wanted?.[index], adaptive, now)] as const;
    });
    const nextAt = unreachable?.retryAt ?? (sample && sample.takenAt + period);
    return {
      replicas: new Map(replicas),
      idle: asks.idleness && (sample?.idleForMs ?? 0) > idleTimeoutSeconds * 1000,
      problem: unreachable?.problem,
      requeueAfterMs: nextAt === undefined ? undefined : Math.max(nextAt - now, 1),
    };
  }

  private async sample(
    context: ReconcileContext,
    endpoint: SchedulerEndpoint,
    groups: readonly AdaptiveGroup[],
    asks: { load: boolean; idleness: boolean },
    period: number,
    last: Sample | undefined,
  ): Promise<Sample> {
    const topic = JSON.stringify([
      endpoint.pod.metadata.uid,
      asks,
      groups.map(({ group }) => group.owner.metadata.uid),
    ]);
    const previous = last?.topic === topic ? last : undefined;
    if (previous && Date.now() < previous.takenAt + period) return previous;

    const sample: Sample = { topic, takenAt: Date.now() };
    if (asks.load) {
      const target = await this.api.target(context, endpoint);
      const count = await this.api.workers(context, endpoint).then(
        ({ workers }) => countWorkers(workers, groups),
        (error: unknown) => {
          // Without the API, Dask fails to list workers while they are busy, which is just when it needs more.
          if (!(error instanceof Problem) || error.reason !== 'SchedulerError') throw error;
          return previous?.load?.count ?? countWorkers([], groups);
        },
      );
      sample.load = { target, count };
    }
    if (!asks.idleness) return sample;
    const idleness = await this.api.idleness(context, endpoint);
    if ('idleForMs' in idleness) return { ...sample, ...idleness };
    const unusedSince = idleness.unused ? (previous?.unusedSince ?? sample.takenAt) : undefined;
    return { ...sample, unusedSince, idleForMs: sample.takenAt - (unusedSince ?? sample.takenAt) };
  }
}

function countWorkers(workers: readonly DaskWorker[], groups: readonly AdaptiveGroup[]): WorkerCount {
  const { addresses, unmatched } = matchWorkers(
    workers,
    groups.flatMap(({ pods }) => pods),
  );
  const most = (pods: readonly Pod[]): number =>
    pods.reduce((count, { metadata }) => Math.max(count, addresses.get(metadata.name)?.length ?? 0), 1);
  return {
    others: unmatched,
    workersPerPod: new Map(groups.map(({ group, pods }) => [group.owner.metadata.uid, most(pods)])),
  };
}

/** The target is for the whole cluster, so the other workers count towards it. */
function wantedPods(
  { target, count }: NonNullable<Sample['load']>,
  groups: readonly AdaptiveGroup[],
): number[] {
  const shares = groups.map(({ group, adaptive }) => ({
    adaptive,
    workersPerPod: count.workersPerPod.get(group.owner.metadata.uid) ?? 1,
  }));
  return share(target - count.others, shares);
}

export interface AdaptiveShare {
  adaptive: Adaptive;
  /** Worker processes in one pod. */
  workersPerPod: number;
}

function clamp(replicas: number, { minimum, maximum }: Adaptive): number {
  return Math.max(Math.min(replicas, maximum), minimum);
}

/** Pods for each adaptive group, to run so many workers: first every minimum, then the groups in order. */
export function share(workers: number, groups: readonly AdaptiveShare[]): number[] {
  let left = groups.reduce((sum, each) => sum - each.adaptive.minimum * each.workersPerPod, workers);
  return groups.map(({ adaptive, workersPerPod }) => {
    const pods = clamp(adaptive.minimum + Math.ceil(left / workersPerPod), adaptive);
    left -= (pods - adaptive.minimum) * workersPerPod;
    return pods;
  });
}

/** Follows a rise at once, and a fall only as far as it has lasted for the whole cooldown. */
export class Cooldown {
  private low?: { since: number; peak: number };

  /** `wanted` is absent while the scheduler cannot be asked, which restarts the cooldown. */
  next(replicas: number, wanted: number | undefined, adaptive: Adaptive, now: number): number {
    const current = clamp(replicas, adaptive);
    if (wanted === undefined || wanted >= current) {
      this.low = undefined;
      return wanted ?? current;
    }
    if (!this.low || this.low.peak >= current) this.low = { since: now, peak: wanted };
    this.low.peak = Math.max(this.low.peak, wanted);
    const { cooldownSeconds = DEFAULT_COOLDOWN_SECONDS } = adaptive;
    return now - this.low.since >= cooldownSeconds * 1000 ? this.low.peak : current;
  }
}
