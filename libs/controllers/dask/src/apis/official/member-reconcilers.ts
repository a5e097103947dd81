import { isDeleting, keyOf, type Resource } from '@tutti/kube';
import {
  blockedBy,
  type Cache,
  cacheOf,
  Finalizers,
  isOrphaning,
  Problem,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  StatusWriter,
  type Watch,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import {
  type Autoscaler,
  Autoscalers,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
} from './kinds.ts';
import { byCluster, clusterKeysOf, isLeftBehind, type Member } from './members.ts';
import { KOPF_FINALIZER, RETIRE_FINALIZER } from './metadata.ts';
import { readCluster } from './translate.ts';

type MemberKind = Resource<Member> & { statusSubresource: boolean };

/** What the cluster's reconciler cannot do for a group or an autoscaler, chiefly because there is no cluster. */
@injectable()
class Strays {
  constructor(
    @inject(cacheOf(OfficialClusters)) private readonly clusters: Cache<OfficialCluster>,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
  ) {}

  async tend(context: ReconcileContext, kind: MemberKind, cached: Member | undefined): Promise<undefined> {
    if (!cached) return;
    const [cluster] = clusterKeysOf(cached).map((key) => this.clusters.get(key));
    const isDoomed = isLeftBehind(cached, cluster);
    const problem = whyUnserved(cached, cluster);
    const retiresNobody = isDoomed || problem !== undefined || isOrphaning(cached);
    const released = retiresNobody ? [KOPF_FINALIZER, RETIRE_FINALIZER] : [KOPF_FINALIZER];
    const member = await this.finalizers.remove(context, kind, cached, ...released);
    if (member && problem && !isDoomed && !isDeleting(member))
      await this.status.write(context, kind, member, member.status ?? {}, [blockedBy(problem)]);
  }
}

function whyUnserved({ spec }: Member, cluster: OfficialCluster | undefined): Problem | undefined {
  if (!spec?.cluster) return new Problem('InvalidSpec', 'spec.cluster must name a DaskCluster');
  const subject = `DaskCluster ${spec.cluster}`;
  if (!cluster) return new Problem('ClusterNotFound', `${subject} does not exist in this namespace`);
  if (isDeleting(cluster)) return new Problem('ClusterNotFound', `${subject} is being deleted`);
  const read = readCluster(cluster);
  return read instanceof Problem
    ? new Problem('ClusterInvalid', `${subject} cannot run: ${read.message}`)
    : undefined;
}

@injectable()
class GroupReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(WorkerGroups)) private readonly groups: Cache<Group>,
    @inject(Strays) private readonly strays: Strays,
  ) {}

  reconcile(context: ReconcileContext): Promise<undefined> {
    return this.strays.tend(context, WorkerGroups, this.groups.get(context.key));
  }
}

@injectable()
class AutoscalerReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(Autoscalers)) private readonly autoscalers: Cache<Autoscaler>,
    @inject(Strays) private readonly strays: Strays,
  ) {}

  reconcile(context: ReconcileContext): Promise<undefined> {
    return this.strays.tend(context, Autoscalers, this.autoscalers.get(context.key));
  }
}

function theirCluster(kind: Resource<Member>): Watch {
  return watches(OfficialClusters, {
    // The start of a deletion raises the generation too.
    changed: (previous, current) => previous.metadata.generation !== current.metadata.generation,
    wakes: (cluster, lookups) =>
      lookups
        .cache(kind)
        .lookup(byCluster, keyOf(cluster.metadata))
        .map(({ metadata }) => metadata),
  });
}

export const groupReconciler: ReconcilerDescriptor = {
  name: 'dask_official_workergroup',
  for: WorkerGroups,
  watches: [theirCluster(WorkerGroups)],
  reconciler: GroupReconciler,
};

export const autoscalerReconciler: ReconcilerDescriptor = {
  name: 'dask_official_autoscaler',
  for: Autoscalers,
  watches: [theirCluster(Autoscalers)],
  reconciler: AutoscalerReconciler,
};
