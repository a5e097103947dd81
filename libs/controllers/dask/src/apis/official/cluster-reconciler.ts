import { isDeleting, type ObjectKey, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  EventRecorder,
  Finalizers,
  forLiveOwners,
  isMerelyReworded,
  isPodLive,
  owns,
  Problem,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { Engine } from '../../engine/engine.ts';
import type { ClusterReport, DaskCluster } from '../../engine/model.ts';
import { SchedulerDeployment } from '../../engine/scheduler/deployment.ts';
import { deploymentWatches } from '../../engine/watches.ts';
import { PlainPods } from '../../engine/workers/plain-pods.ts';
import { droppedCommand } from './dropped-command.ts';
import {
  type Autoscaler,
  Autoscalers,
  type ClusterSpec,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
} from './kinds.ts';
import { MemberStatuses } from './member-statuses.ts';
import { assign, type Assignments, clusterKeysOf, type Member, scalerOf } from './members.ts';
import { type Members, Membership } from './membership.ts';
import { CHILDREN, KOPF_FINALIZER } from './metadata.ts';
import { clusterStatus } from './status.ts';
import { defaultGroupOf, readCluster, translate, translateGroup } from './translate.ts';

/** One pass covers a cluster with all its groups, so that it has one retirement under way at a time. */
@injectable()
class ClusterReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(OfficialClusters)) private readonly clusters: Cache<OfficialCluster>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Membership) private readonly membership: Membership,
    @inject(MemberStatuses) private readonly memberStatuses: MemberStatuses,
    @inject(Engine) private readonly engine: Engine,
    @inject(SchedulerDeployment) private readonly scheduler: SchedulerDeployment,
    @inject(PlainPods) private readonly workers: PlainPods,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async reconcile(given: ReconcileContext): Promise<Result | undefined> {
    const context = forLiveOwners(given, [OfficialClusters, WorkerGroups]);
    const cached = this.clusters.get(context.key);
    const cluster =
      cached && (await this.finalizers.remove(context, OfficialClusters, cached, KOPF_FINALIZER));
    // The garbage collector removes the children.
    if (!cluster || isDeleting(cluster)) return undefined;
    const spec = readCluster(cluster);
    if (spec instanceof Problem)
      return this.status.giveUp(context, OfficialClusters, cluster, spec, { phase: 'Error' });

    const members = await this.membership.gather(context, cluster, spec);
    const { model, assignments } = modelOf(cluster, spec, members);
    const synced = await this.engine.sync(context, model, {
      scheduler: this.scheduler,
      workers: this.workers,
    });
    if (synced instanceof Problem)
      return this.status.giveUp(context, OfficialClusters, cluster, synced, {
        phase: cluster.status?.phase ?? 'Pending',
      });
    let deleted = false as boolean;
    const undeleted = await attempt('delete the idle cluster', async () => {
      deleted = synced.idle && (await this.deleteIdle(context, cluster, spec));
    });
    if (deleted) return undefined;
    if (undeleted) this.events.warning(cluster, undeleted.reason, undeleted.message);

    const report = this.diagnosed(model, synced, members);
    const { groups, refusal } = await this.memberStatuses.write(context, members, assignments, report);
    const defaultGroup = report.groups.find(
      ({ group }) => group.owner.metadata.name === defaultGroupOf(cluster),
    );
    const { fields, conditions } = clusterStatus(report, defaultGroup, members.defaultFailure);
    await this.status.write(context, OfficialClusters, cluster, fields, conditions);

    const result = await this.engine.finish(context, { ...report, groups });
    const failure = members.defaultFailure ?? refusal ?? undeleted;
    if (failure && !result) throw failure;
    return result;
  }

  /** Leaves a cluster that has changed since it was read: its timeout may have been raised. */
  private async deleteIdle(
    { client }: ReconcileContext,
    cluster: OfficialCluster,
    spec: ClusterSpec,
  ): Promise<boolean> {
    const { metadata } = cluster;
    if (!(await client.delete(OfficialClusters, metadata, { resourceVersion: metadata.resourceVersion })))
      return false;
    this.events.normal(
      cluster,
      'IdleTimeout',
      `Deleted after more than ${spec.idleTimeout} s without a task`,
    );
    return true;
  }

  /** Adds the causes that only this API knows of. */
  private diagnosed({ scheduler }: DaskCluster, report: ClusterReport, members: Members): ClusterReport {
    const troubleOf = (keys: readonly ObjectKey[], container: string): Problem | undefined =>
      droppedCommand(keys.flatMap((key) => this.pods.get(key) ?? []).filter(isPodLive), container);
    const failures = new Map<object, Problem | undefined>(
      members.groups.map(({ object, failure }) => [object, failure]),
    );
    return {
      ...report,
      scheduler: {
        ...report.scheduler,
        trouble:
          troubleOf(
            report.scheduler.pods.map(({ metadata }) => metadata),
            scheduler.container,
          ) ?? report.scheduler.trouble,
      },
      groups: report.groups.map(({ group, ...rest }) => {
        const unready = rest.ready < rest.count ? rest.pods : [];
        const pods = unready.map((name) => ({ namespace: group.owner.metadata.namespace, name }));
        return {
          ...rest,
          group,
          failure: rest.failure ?? failures.get(group.owner),
          trouble: troubleOf(pods, group.container) ?? rest.trouble,
        };
      }),
    };
  }
}

function modelOf(
  cluster: OfficialCluster,
  spec: ClusterSpec,
  members: Members,
): { model: DaskCluster; assignments: Assignments } {
  const usable = members.groups.flatMap(({ object, worker }) =>
    worker instanceof Problem ? [] : { object, worker },
  );
  const assignments = assign(
    cluster,
    members.autoscalers.map(({ object }) => object),
    new Set(usable.flatMap(({ object }) => (isDeleting(object) ? [] : object.metadata.name))),
  );
  const groups = usable.map(({ object, worker }) =>
    translateGroup(cluster, spec, object, worker, scalerOf(object, assignments)?.adaptive),
  );
  return { model: translate(cluster, spec, groups), assignments };
}

const members = {
  wakes: clusterKeysOf,
  changed: (previous: Member, current: Member): boolean => !isMerelyReworded(previous, current),
};

export const clusterReconciler: ReconcilerDescriptor = {
  name: 'dask_official_cluster',
  for: OfficialClusters,
  watches: [
    ...deploymentWatches(CHILDREN),
    owns<Group>(WorkerGroups, members),
    owns<Autoscaler>(Autoscalers, members),
  ],
  reconciler: ClusterReconciler,
};
