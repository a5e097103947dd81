import type { Pod } from '@tutti/kube';
import { isPodReady, ObjectMemory, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskWorker, SchedulerApi, type SchedulerEndpoint } from '../scheduler-api/client.ts';
import { Cooldown, share } from './adaptive.ts';
import type { Adaptive, DaskCluster, WorkerGroup } from './model.ts';
import { Patience } from './scheduler/patience.ts';
import { rosterOf } from './scheduler/roster.ts';
import { aliveSchedulers, endpointOf } from './scheduler/state.ts';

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

interface Census {
  /** Workers that have joined from anywhere but the adaptive groups. */
  others: number;
  /** By the uid of the group's owner. */
  workersPerPod: Map<string, number>;
}

interface Sample {
  /** What was asked, and of which pod. */
  topic: string;
  takenAt: number;
  load?: { target: number; census: Census };
  idleForMs?: number;
  /** Since when every sample has shown a scheduler without the API unused. */
  unusedSince?: number;
}

/** All of it only delays a decrease or a deletion when it is lost, so none is stored. */
interface Memory {
  patience: Patience;
  cooldowns: Map<string, Cooldown>;
  sample?: Sample;
}

/** Polls the scheduler of a cluster that is adaptive or has an idle timeout, and no other. */
@injectable()
export class DemandWatcher {
  private readonly memories = new ObjectMemory<Memory>(FORGET_AFTER_MS, () => ({
    patience: new Patience(),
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
      (await memory.patience.ask(endpoint, () =>
        this.sample(context, endpoint, groups, asks, period, memory.sample),
      ));
    const silence = answer && 'problem' in answer ? answer : undefined;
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
    const nextAt = silence?.retryAt ?? (sample && sample.takenAt + period);
    return {
      replicas: new Map(replicas),
      idle: asks.idleness && (sample?.idleForMs ?? 0) > idleTimeoutSeconds * 1000,
      problem: silence?.problem,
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
      const census = await this.api.workers(context, endpoint).then(
        ({ workers }) => censusOf(workers, groups),
        (error: unknown) => {
          // Without the API, Dask fails to list workers while they are busy, which is just when it needs more.
          if (!(error instanceof Problem) || error.reason !== 'SchedulerError') throw error;
          return previous?.load?.census ?? censusOf([], groups);
        },
      );
      sample.load = { target, census };
    }
    if (!asks.idleness) return sample;
    const idleness = await this.api.idleness(context, endpoint);
    if ('idleForMs' in idleness) return { ...sample, ...idleness };
    const unusedSince = idleness.unused ? (previous?.unusedSince ?? sample.takenAt) : undefined;
    return { ...sample, unusedSince, idleForMs: sample.takenAt - (unusedSince ?? sample.takenAt) };
  }
}

function censusOf(workers: readonly DaskWorker[], groups: readonly AdaptiveGroup[]): Census {
  const { addresses, strangers } = rosterOf(
    workers,
    groups.flatMap(({ pods }) => pods),
  );
  const most = (pods: readonly Pod[]): number =>
    pods.reduce((count, { metadata }) => Math.max(count, addresses.get(metadata.name)?.length ?? 0), 1);
  return {
    others: strangers,
    workersPerPod: new Map(groups.map(({ group, pods }) => [group.owner.metadata.uid, most(pods)])),
  };
}

/** The target is for the whole cluster, so the other workers count towards it. */
function wantedPods(
  { target, census }: NonNullable<Sample['load']>,
  groups: readonly AdaptiveGroup[],
): number[] {
  const claimants = groups.map(({ group, adaptive }) => ({
    adaptive,
    workersPerPod: census.workersPerPod.get(group.owner.metadata.uid) ?? 1,
  }));
  return share(target - census.others, claimants);
}
