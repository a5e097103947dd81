import {
  asReconciler,
  type ObjectReconciler,
  type Outcome,
  Problem,
  readSpec,
  type ReconcileContext,
  type ReconcilerDescriptor,
  relocated,
  Relocation,
  type StatusFields,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { conditionsOf } from '../../engine/conditions.ts';
import { Engine, retryOf } from '../../engine/engine.ts';
import type { ClusterReport, DaskCluster } from '../../engine/model.ts';
import { SchedulerDeployment } from '../../engine/scheduler/children.ts';
import { deploymentWatches, labelledBy } from '../../engine/watches.ts';
import { PlainPods } from '../../engine/workers/plain-pods.ts';
import { type CharmCluster, CharmClusters, type CharmSpec } from './kind.ts';
import { CLUSTER_LABEL, schedulerNameOf, translate } from './translate.ts';

@injectable()
class CharmClusterReconciler implements ObjectReconciler<CharmCluster, CharmSpec> {
  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(SchedulerDeployment) private readonly scheduler: SchedulerDeployment,
    @inject(PlainPods) private readonly workers: PlainPods,
    @inject(Relocation) private readonly relocation: Relocation,
  ) {}

  absent(context: ReconcileContext): void {
    this.engine.forget(context);
  }

  async blocked(
    context: ReconcileContext,
    cluster: CharmCluster,
    problem: Problem,
  ): Promise<Outcome<CharmCluster>> {
    if (readSpec(CharmClusters, cluster) instanceof Problem) await this.engine.suspend(context, cluster);
    return { problem };
  }

  prepare(context: ReconcileContext, cluster: CharmCluster): Promise<void> {
    return this.relocation.record(context, CharmClusters, cluster, cluster.spec, schedulerNameOf(cluster));
  }

  async reconcile(
    context: ReconcileContext,
    cluster: CharmCluster,
    spec: CharmSpec,
  ): Promise<Outcome<CharmCluster>> {
    const model = translate(cluster, relocated(cluster, spec, schedulerNameOf(cluster)));
    if (model instanceof Problem) {
      await this.engine.suspend(context, cluster);
      return { problem: model };
    }
    const report = await this.engine.sync(context, model, {
      scheduler: this.scheduler,
      workers: this.workers,
    });
    return {
      status: statusOf(model, report),
      conditions: conditionsOf(report),
      ...retryOf(report),
      afterStatus: async (stored) => {
        for (const group of report.groups) await this.engine.afterStatus(context, group, stored);
      },
    };
  }
}

function statusOf(model: DaskCluster, report: ClusterReport): StatusFields<CharmCluster> {
  const [workers] = report.groups;
  return {
    scheduler: report.scheduler.port === undefined ? undefined : { address: model.scheduler.host },
    workers: workers && {
      count: workers.count,
      ready: workers.ready,
      updated: workers.updated,
      selector: workers.selector,
      retiring: workers.retiring.length > 0 ? workers.retiring : undefined,
    },
  };
}

export const charmClusterReconciler: ReconcilerDescriptor = {
  name: 'dask_charm_cluster',
  for: CharmClusters,
  watches: deploymentWatches(labelledBy(CLUSTER_LABEL)),
  reconciler: asReconciler(CharmClusters, CharmClusterReconciler),
};
