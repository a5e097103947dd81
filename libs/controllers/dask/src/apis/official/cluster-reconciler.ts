import { isDeleting } from '@tutti/kube';
import {
  asReconciler,
  attempt,
  EventRecorder,
  Finalizers,
  isMerelyReworded,
  type ObjectReconciler,
  type Outcome,
  owns,
  Problem,
  type ReconcileContext,
  type ReconcilerDescriptor,
  relocated,
  Relocation,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { Engine, retryOf } from '../../engine/engine.ts';
import type { DaskCluster } from '../../engine/model.ts';
import { SchedulerDeployment } from '../../engine/scheduler/children.ts';
import { deploymentWatches } from '../../engine/watches.ts';
import { PlainPods } from '../../engine/workers/plain-pods.ts';
import {
  type Autoscaler,
  Autoscalers,
  type ClusterSpec,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
} from './kinds.ts';
import {
  assign,
  type Assignments,
  clusterKeysOf,
  type Member,
  type Members,
  Membership,
  scalerOf,
} from './members.ts';
import { CHILDREN, KOPF_FINALIZER } from './metadata.ts';
import { clusterStatus, MemberStatuses } from './status.ts';
import { defaultGroupOf, readCluster, schedulerNameOf, translate, translateGroup } from './translate.ts';

/** One pass covers a cluster with all its groups, so that it has one retirement under way at a time. */
@injectable()
class ClusterReconciler implements ObjectReconciler<OfficialCluster, ClusterSpec> {
  readonly ownerKinds = [WorkerGroups];
  readonly readSpec = readCluster;

  constructor(
    @inject(Membership) private readonly membership: Membership,
    @inject(MemberStatuses) private readonly memberStatuses: MemberStatuses,
    @inject(Engine) private readonly engine: Engine,
    @inject(SchedulerDeployment) private readonly scheduler: SchedulerDeployment,
    @inject(PlainPods) private readonly workers: PlainPods,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(Relocation) private readonly relocation: Relocation,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async prepare(context: ReconcileContext, cluster: OfficialCluster): Promise<void> {
    const stored = await this.finalizers.remove(context, OfficialClusters, cluster, KOPF_FINALIZER);
    if (stored)
      await this.relocation.record(context, OfficialClusters, stored, stored.spec, schedulerNameOf(stored));
  }

  async reconcile(
    context: ReconcileContext,
    cluster: OfficialCluster,
    written: ClusterSpec,
  ): Promise<Outcome<OfficialCluster>> {
    const spec = relocated(cluster, written, schedulerNameOf(cluster));
    const members = await this.membership.claimAll(context, cluster, spec);
    const { model, assignments } = modelOf(cluster, spec, members);
    const report = await this.engine.sync(context, model, {
      scheduler: this.scheduler,
      workers: this.workers,
    });
    for (const each of report.groups)
      each.problem ??= members.groups.find(({ object }) => object === each.group.owner)?.problem;

    let deleted = false as boolean;
    const undeleted = await attempt('delete the idle cluster', async () => {
      deleted = report.idle && (await this.deleteIdle(context, cluster, spec));
    });
    if (deleted) return {};
    if (undeleted) this.events.warning(cluster, undeleted.reason, undeleted.message);

    const stored = await this.memberStatuses.write(context, members, assignments, report);
    const defaultGroup = report.groups.find(
      ({ group }) => group.owner.metadata.name === defaultGroupOf(cluster),
    );
    return {
      ...clusterStatus(report, defaultGroup, members.defaultProblem),
      ...retryOf(report, members.defaultProblem, stored.problem, undeleted),
      afterStatus: async () => {
        for (const { report, group } of stored.groups) await this.engine.afterStatus(context, report, group);
      },
    };
  }

  absent(context: ReconcileContext): void {
    this.engine.forget(context);
  }

  async blocked(
    context: ReconcileContext,
    cluster: OfficialCluster,
    problem: Problem,
  ): Promise<Outcome<OfficialCluster>> {
    const isInvalid = readCluster(cluster) instanceof Problem;
    if (isInvalid) await this.engine.suspend(context, cluster);
    const phase = isInvalid ? 'Error' : (cluster.status?.phase ?? 'Pending');
    return { status: { ...cluster.status, phase }, problem };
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
}

function modelOf(
  cluster: OfficialCluster,
  spec: ClusterSpec,
  members: Members,
): { model: DaskCluster; assignments: Assignments } {
  const usable = members.groups.flatMap(({ object, worker }) =>
    worker instanceof Problem ? [] : { object, worker: relocated(object, worker, schedulerNameOf(cluster)) },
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
  mapToRequests: clusterKeysOf,
  predicate: (previous: Member, current: Member): boolean => !isMerelyReworded(previous, current),
};

export const clusterReconciler: ReconcilerDescriptor = {
  name: 'dask_official_cluster',
  for: OfficialClusters,
  watches: [
    ...deploymentWatches(CHILDREN),
    owns<Group>(WorkerGroups, members),
    owns<Autoscaler>(Autoscalers, members),
  ],
  reconciler: asReconciler(OfficialClusters, ClusterReconciler),
};
