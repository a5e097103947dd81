import {
  compileSelector,
  Deployments,
  isDeleting,
  type KubeObject,
  type LabelSelector,
  type ObjectKey,
  Pods,
  ReplicaSets,
  Services,
} from '@tutti/kube';
import {
  blockedBy,
  type Cache,
  cacheOf,
  owns,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  type StatusFields,
  StatusWriter,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { conditionsOf } from '../../engine/conditions.ts';
import { Engine, resultOf } from '../../engine/engine.ts';
import { RetirementMetrics } from '../../engine/metrics.ts';
import type { ClusterReport, DaskCluster } from '../../engine/model.ts';
import { type CharmCluster, CharmClusters } from './kind.ts';
import { CLUSTER_LABEL, translate } from './translate.ts';

@injectable()
class CharmClusterReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(CharmClusters)) private readonly clusters: Cache<CharmCluster>,
    @inject(Engine) private readonly engine: Engine,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
  ) {}

  async reconcile(context: ReconcileContext): Promise<Result | undefined> {
    const cluster = this.clusters.get(context.key);
    // The garbage collector removes the children.
    if (!cluster || isDeleting(cluster)) return undefined;

    const spec = readSpec(CharmClusters, cluster);
    const model = spec instanceof Problem ? spec : translate(cluster, spec);
    if (model instanceof Problem) return this.giveUp(context, cluster, model);
    const report = await this.engine.sync(context, model);
    if (report instanceof Problem) return this.giveUp(context, cluster, report);
    await this.status.write(context, CharmClusters, cluster, statusOf(model, report), conditionsOf(report));
    for (const { cancelled } of report.groups) this.retirements.count('cancelled', cancelled);
    return resultOf(report);
  }

  private async giveUp(context: ReconcileContext, cluster: CharmCluster, problem: Problem): Promise<never> {
    await this.status.write(context, CharmClusters, cluster, cluster.status ?? {}, [blockedBy(problem)]);
    throw problem;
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

/** Also by label: the scheduler's pod is a great-grandchild, and an orphan has no owner to wake. */
function wakes({ metadata: { namespace, labels } }: KubeObject): ObjectKey[] {
  const name = labels?.[CLUSTER_LABEL];
  return name ? [{ namespace, name }] : [];
}

export const charmClusterReconciler: ReconcilerDescriptor = {
  name: 'dask_charm_cluster',
  for: CharmClusters,
  watches: [
    owns(Services, { selector, wakes }),
    owns(Deployments, { selector, wakes }),
    watches(ReplicaSets, { selector, wakes }),
    owns(Pods, { selector, wakes }),
  ],
  reconciler: CharmClusterReconciler,
};
