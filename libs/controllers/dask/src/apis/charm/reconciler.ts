import {
  compileSelector,
  isDeleting,
  type KubeObject,
  type LabelSelector,
  type ObjectKey,
} from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  forLiveOwners,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  type StatusFields,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { conditionsOf } from '../../engine/conditions.ts';
import { Engine } from '../../engine/engine.ts';
import type { ClusterReport, DaskCluster } from '../../engine/model.ts';
import { SchedulerDeployment } from '../../engine/scheduler/deployment.ts';
import { deploymentWatches } from '../../engine/watches.ts';
import { PlainPods } from '../../engine/workers/plain-pods.ts';
import { type CharmCluster, CharmClusters } from './kind.ts';
import { CLUSTER_LABEL, translate } from './translate.ts';

@injectable()
class CharmClusterReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(CharmClusters)) private readonly clusters: Cache<CharmCluster>,
    @inject(Engine) private readonly engine: Engine,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(SchedulerDeployment) private readonly scheduler: SchedulerDeployment,
    @inject(PlainPods) private readonly workers: PlainPods,
  ) {}

  async reconcile(given: ReconcileContext): Promise<Result | undefined> {
    const context = forLiveOwners(given, [CharmClusters]);
    const cluster = this.clusters.get(context.key);
    // The garbage collector removes the children.
    if (!cluster || isDeleting(cluster)) return undefined;

    const spec = readSpec(CharmClusters, cluster);
    const model = spec instanceof Problem ? spec : translate(cluster, spec);
    if (model instanceof Problem) return this.status.giveUp(context, CharmClusters, cluster, model);
    const report = await this.engine.sync(context, model, {
      scheduler: this.scheduler,
      workers: this.workers,
    });
    if (report instanceof Problem) return this.status.giveUp(context, CharmClusters, cluster, report);
    await this.status.write(context, CharmClusters, cluster, statusOf(model, report), conditionsOf(report));
    return this.engine.finish(context, report);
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
      selector: compileSelector({ matchLabels: workers.group.labels }).text,
      retiring: workers.retiring.length > 0 ? workers.retiring : undefined,
    },
  };
}

const selector: LabelSelector = { matchExpressions: [{ key: CLUSTER_LABEL, operator: 'Exists' }] };

function wakes({ metadata: { namespace, labels } }: KubeObject): ObjectKey[] {
  const name = labels?.[CLUSTER_LABEL];
  return name ? [{ namespace, name }] : [];
}

export const charmClusterReconciler: ReconcilerDescriptor = {
  name: 'dask_charm_cluster',
  for: CharmClusters,
  watches: deploymentWatches({ selector, wakes }),
  reconciler: CharmClusterReconciler,
};
