import {
  ConfigMaps,
  type HorizontalPodAutoscaler,
  HorizontalPodAutoscalers,
  isDeleting,
  NetworkPolicies,
  ServiceAccounts,
  type StatefulSet,
  StatefulSets,
} from '@tutti/kube';
import {
  asReconciler,
  blockedBy,
  type Cache,
  cacheOf,
  changedBesidesStatus,
  findCondition,
  type ObjectReconciler,
  type Outcome,
  owns,
  pending,
  Problem,
  type ReconcileContext,
  type ReconcilerDescriptor,
  relocated,
  Relocation,
  soonest,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { conditionsOf } from '../../engine/conditions.ts';
import { Engine, retryOf } from '../../engine/engine.ts';
import { SchedulerStatefulSet } from '../../engine/scheduler/children.ts';
import { statefulSetWatches } from '../../engine/watches.ts';
import { WorkerStatefulSet } from '../../engine/workers/stateful-set.ts';
import { AuxiliaryResources } from './auxiliary-resources.ts';
import { DominoFinalizers, isPaused } from './finalizers.ts';
import { MutualTls } from './istio.ts';
import { CLUSTER_STATUSES, type DominoCluster, DominoClusters, type DominoSpec, specOf } from './kind.ts';
import { CHILD_LABELS, childName } from './naming.ts';
import { withPortsInUse } from './ports-in-use.ts';
import { settingsCondition, statusOf } from './status.ts';
import { translate } from './translate.ts';

@injectable()
class DominoClusterReconciler implements ObjectReconciler<DominoCluster, DominoSpec> {
  readonly readSpec = specOf;

  constructor(
    @inject(DominoFinalizers) private readonly finalizers: DominoFinalizers,
    @inject(MutualTls) private readonly mutualTls: MutualTls,
    @inject(AuxiliaryResources) private readonly auxiliary: AuxiliaryResources,
    @inject(Engine) private readonly engine: Engine,
    @inject(SchedulerStatefulSet) private readonly scheduler: SchedulerStatefulSet,
    @inject(WorkerStatefulSet) private readonly workers: WorkerStatefulSet,
    @inject(cacheOf(StatefulSets)) private readonly sets: Cache<StatefulSet>,
    @inject(Relocation) private readonly relocation: Relocation,
  ) {}

  async prepare(
    context: ReconcileContext,
    cluster: DominoCluster,
  ): Promise<Outcome<DominoCluster> | undefined> {
    if (isPaused(cluster)) {
      await this.finalizers.pause(context, cluster);
      return {};
    }
    if (!isDeleting(cluster)) await this.finalizers.release(context, cluster);
    return undefined;
  }

  async reconcile(
    context: ReconcileContext,
    cluster: DominoCluster,
    written: DominoSpec,
  ): Promise<Outcome<DominoCluster>> {
    const scheduler = childName(cluster.metadata.name, 'scheduler');
    await this.relocation.record(context, DominoClusters, cluster, written, scheduler);
    const spec = relocated(cluster, written, scheduler);
    const mesh = await this.mutualTls.ensure(context, cluster, spec);
    const inUse = withPortsInUse(cluster, spec, this.sets);
    const { problem = mesh.problem, podProblem } = await this.auxiliary.ensureAll(context, cluster, inUse);
    const runners = { scheduler: this.scheduler, workers: this.workers };
    const report = await this.engine.sync(context, translate(cluster, spec, podProblem), runners);

    const conditions = [
      ...conditionsOf(report).map((each) => (problem && each.type === 'Ready' ? blockedBy(problem) : each)),
      settingsCondition(cluster.metadata.name, spec, mesh.ignored),
    ];
    const ready = findCondition(conditions, 'Ready');
    return {
      status: {
        ...statusOf(cluster, spec, report, new Date()),
        reason: ready?.warn ? ready.reason : undefined,
      },
      conditions,
      problem: retryOf(report, problem).problem,
      requeueAfterMs: soonest([report.requeueAfterMs, mesh.requeueAfterMs]),
      afterStatus: async (stored) => {
        for (const group of report.groups) await this.engine.afterStatus(context, group, stored);
      },
    };
  }

  /** The garbage collector removes the children. */
  finalize(context: ReconcileContext, { status }: DominoCluster): Outcome<DominoCluster> {
    return {
      status: { ...status, clusterStatus: 'Stopping', startTime: undefined, reason: undefined },
      conditions: [pending('Deleting', 'The cluster is being deleted')],
      afterStatus: (stored) => this.finalizers.release(context, stored),
    };
  }

  absent(context: ReconcileContext): void {
    this.engine.forget(context);
  }

  async blocked(
    context: ReconcileContext,
    cluster: DominoCluster,
    problem: Problem,
  ): Promise<Outcome<DominoCluster>> {
    if (specOf(cluster) instanceof Problem) await this.engine.suspend(context, cluster);
    const { status } = cluster;
    // Upstream's CRD allowed any text here.
    const clusterStatus = CLUSTER_STATUSES.find((known) => known === status?.clusterStatus) ?? 'Pending';
    return { status: { ...status, clusterStatus, reason: problem.reason }, problem };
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
      predicate: changedBesidesStatus,
    }),
  ],
  reconciler: asReconciler(DominoClusters, DominoClusterReconciler),
};
