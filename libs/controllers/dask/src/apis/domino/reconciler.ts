import {
  ConfigMaps,
  type HorizontalPodAutoscaler,
  HorizontalPodAutoscalers,
  isDeleting,
  NetworkPolicies,
  ServiceAccounts,
} from '@tutti/kube';
import {
  blockedBy,
  type Cache,
  cacheOf,
  changedBesidesStatus,
  findCondition,
  forLiveOwners,
  owns,
  Problem,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  soonest,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { conditionsOf } from '../../engine/conditions.ts';
import { Engine } from '../../engine/engine.ts';
import { SchedulerStatefulSet } from '../../engine/scheduler/stateful-set.ts';
import { statefulSetWatches } from '../../engine/watches.ts';
import { WorkerStatefulSet } from '../../engine/workers/stateful-set.ts';
import { Holds, isPaused } from './holds.ts';
import { MutualTls } from './istio.ts';
import { type DominoCluster, DominoClusters } from './kind.ts';
import { CHILD_LABELS } from './naming.ts';
import { specOf } from './spec.ts';
import { settingsCondition, statusOf } from './status.ts';
import { Surroundings } from './surroundings.ts';
import { translate } from './translate.ts';

/** No watch tells when the cause of a refusal has gone. */
const RETRY_MS = 15_000;

@injectable()
class DominoClusterReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(DominoClusters)) private readonly clusters: Cache<DominoCluster>,
    @inject(Holds) private readonly holds: Holds,
    @inject(MutualTls) private readonly mutualTls: MutualTls,
    @inject(Surroundings) private readonly surroundings: Surroundings,
    @inject(Engine) private readonly engine: Engine,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(SchedulerStatefulSet) private readonly scheduler: SchedulerStatefulSet,
    @inject(WorkerStatefulSet) private readonly workers: WorkerStatefulSet,
  ) {}

  async reconcile(given: ReconcileContext): Promise<Result | undefined> {
    const context = forLiveOwners(given, [DominoClusters]);
    const stored = this.clusters.get(context.key);
    if (!stored) return undefined;
    if (isPaused(stored)) await this.holds.pause(context, stored);
    else if (isDeleting(stored)) await this.stop(context, stored);
    else {
      const cluster = await this.holds.release(context, stored);
      if (cluster) return this.sync(context, cluster);
    }
    return undefined;
  }

  private async sync(context: ReconcileContext, cluster: DominoCluster): Promise<Result | undefined> {
    const spec = specOf(cluster);
    if (spec instanceof Problem) return this.giveUp(context, cluster, spec);
    const mesh = await this.mutualTls.ensure(context, cluster, spec);
    const { lacking, failure = mesh.failure } = await this.surroundings.ensure(context, cluster, spec);
    const runners = { scheduler: this.scheduler, workers: this.workers };
    const report = await this.engine.sync(context, translate(cluster, spec, lacking), runners);
    if (report instanceof Problem) return this.giveUp(context, cluster, report);

    const conditions = [
      ...conditionsOf(report).map((each) => (failure && each.type === 'Ready' ? blockedBy(failure) : each)),
      settingsCondition(cluster.metadata.name, spec, mesh.ignored),
    ];
    const ready = findCondition(conditions, 'Ready');
    const fields = {
      ...statusOf(cluster, spec, report, new Date()),
      reason: ready?.warn ? ready.reason : undefined,
    };
    await this.status.write(context, DominoClusters, cluster, fields, conditions);

    const result = await this.engine.finish(context, report);
    if (failure && !result) throw failure;
    const requeueAfterMs = soonest([result?.requeueAfterMs, mesh.requeueAfterMs, failure && RETRY_MS]);
    return requeueAfterMs === undefined ? undefined : { requeueAfterMs };
  }

  /** The garbage collector removes the children. */
  private async stop(context: ReconcileContext, cluster: DominoCluster): Promise<void> {
    const fields = { ...cluster.status, clusterStatus: 'Stopping', startTime: undefined, reason: undefined };
    const stopping = await this.status.write(context, DominoClusters, cluster, fields, [
      { type: 'Ready', status: false, reason: 'Deleting', message: 'The cluster is being deleted' },
    ]);
    if (stopping) await this.holds.release(context, stopping);
  }

  private giveUp(context: ReconcileContext, cluster: DominoCluster, problem: Problem): Promise<never> {
    const changes = { clusterStatus: cluster.status?.clusterStatus ?? 'Pending', reason: problem.reason };
    return this.status.giveUp(context, DominoClusters, cluster, problem, changes);
  }
}

export const dominoClusterReconciler: ReconcilerDescriptor = {
  name: 'dask_domino_cluster',
  for: DominoClusters,
  watches: [
    ...statefulSetWatches(CHILD_LABELS),
    owns(ServiceAccounts, CHILD_LABELS),
    owns(ConfigMaps, CHILD_LABELS),
    owns(NetworkPolicies, CHILD_LABELS),
    owns<HorizontalPodAutoscaler>(HorizontalPodAutoscalers, {
      ...CHILD_LABELS,
      changed: changedBesidesStatus,
    }),
  ],
  reconciler: DominoClusterReconciler,
};
