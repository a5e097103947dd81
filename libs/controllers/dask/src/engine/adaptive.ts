import type { Pod } from '@tutti/kube';
import { isPodReady, ObjectMemory, type Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { DaskWorker } from '../scheduler-rpc/answers.ts';
import type { Call } from '../scheduler-rpc/client.ts';
import { adaptiveTarget, idleness, listWorkers } from '../scheduler-rpc/operations.ts';
import type { Adaptive, DaskCluster, WorkerGroup } from './model.ts';
import { SchedulerContact } from './scheduler/contact.ts';
import { matchWorkers } from './scheduler/joined-workers.ts';
import { aliveSchedulers } from './scheduler/state.ts';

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
  /** Since when it has had no task: by its own clock, and by ours. */
  idle?: { since: number; sinceOurs: number };
}

/** Losing it only delays a scale-down or an idle cluster's deletion, so it is not stored. */
interface Memory {
  cooldowns: Map<string, Cooldown>;
  sample?: Sample;
}

/** Polls the scheduler of a cluster that is adaptive or has an idle timeout, and no other. */
@injectable()
export class DemandWatcher {
  private readonly memories = new ObjectMemory<Memory>(FORGET_AFTER_MS, () => ({
    cooldowns: new Map(),
  }));

  constructor(@inject(SchedulerContact) private readonly contact: SchedulerContact) {}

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
    const period = asks.load ? ADAPTIVE_POLL_MS : IDLE_POLL_MS;
    const topic = JSON.stringify([
      pod?.metadata.uid,
      asks,
      groups.map(({ group }) => group.owner.metadata.uid),
    ]);
    const isReady = pod !== undefined && !another && isPodReady(pod);
    const previous = isReady && memory.sample?.topic === topic ? memory.sample : undefined;
    const isDue = isReady && Date.now() >= (previous?.takenAt ?? -Infinity) + period;
    const asked = isDue
      ? await this.contact.ask(context, cluster, pod, (call) =>
          takeSample(call, topic, groups, asks.idleness, previous),
        )
      : undefined;
    const unreachable = asked?.state === 'unreachable' ? asked : undefined;
    const sample = (memory.sample = asked
      ? asked.state === 'answering'
        ? asked.answer
        : undefined
      : previous);

    const now = Date.now();
    const wanted = sample?.load && wantedPods(sample.load, groups);
    const earlier = memory.cooldowns;
    memory.cooldowns = new Map();
    const replicas = groups.map(({ group, adaptive }, index) => {
      const cooldown = earlier.get(group.owner.metadata.uid) ?? new Cooldown();
      memory.cooldowns.set(group.owner.metadata.uid, cooldown);
      return [group, cooldown.next(group.replicas, wanted?.[index], adaptive, now)] as const;
    });
    const idleForMs = sample?.idle ? sample.takenAt - sample.idle.sinceOurs : 0;
    const nextAt = unreachable?.retryAt ?? (sample && sample.takenAt + period);
    return {
      replicas: new Map(replicas),
      idle: asks.idleness && idleForMs > idleTimeoutSeconds * 1000,
      problem: unreachable?.isConnecting ? undefined : unreachable?.problem,
      requeueAfterMs: nextAt === undefined ? undefined : Math.max(nextAt - now, 1),
    };
  }
}

async function takeSample(
  call: Call,
  topic: string,
  groups: readonly AdaptiveGroup[],
  asksIdleness: boolean,
  previous: Sample | undefined,
): Promise<Sample> {
  const sample: Sample = { topic, takenAt: Date.now() };
  if (groups.length > 0)
    sample.load = {
      target: await adaptiveTarget(call),
      count: countWorkers(await listWorkers(call), groups),
    };
  const idle = asksIdleness ? await idleness(call) : undefined;
  if (!idle) return sample;
  const { since, exact } = idle;
  if (previous?.idle?.since === since) return { ...sample, idle: previous.idle };
  // The latest heartbeat shows how far the scheduler's clock has come at least, so skew cannot end a cluster early.
  const workers = exact ? await listWorkers(call) : [];
  const clock = workers.reduce((latest, { lastSeen }) => Math.max(latest, lastSeen), since);
  return { ...sample, idle: { since, sinceOurs: Date.now() - (clock - since) * 1000 } };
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
