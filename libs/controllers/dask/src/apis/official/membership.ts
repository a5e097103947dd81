import { isDeleting, isNotFound, keyOf, type Resource } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  confirmLive,
  controllerOf,
  Finalizers,
  isOrphaning,
  Ownership,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { defaultGroupChange } from './default-group.ts';
import {
  type Autoscaler,
  Autoscalers,
  type ClusterSpec,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
  type WorkerSpec,
} from './kinds.ts';
import { byCluster, isLeftBehind, type Member, oldestFirst } from './members.ts';
import { RETIRE_FINALIZER } from './metadata.ts';
import { defaultGroupOf, readGroup } from './translate.ts';

/** As stored after this pass's writes. */
export interface Claimed<T> {
  object: T;
  /** A write that was refused. The member is served all the same. */
  failure?: Problem;
}

export interface Members {
  /** The default group comes first, and then the oldest. */
  groups: (Claimed<Group> & { worker: WorkerSpec | Problem })[];
  autoscalers: Claimed<Autoscaler>[];
  /** Why the default group is missing, or is not as the cluster asks. */
  defaultFailure?: Problem;
}

/** Keeps a cluster's default group, and finds and adopts its other groups and its autoscalers. */
@injectable()
export class Membership {
  constructor(
    @inject(cacheOf(WorkerGroups)) private readonly groups: Cache<Group>,
    @inject(cacheOf(Autoscalers)) private readonly autoscalers: Cache<Autoscaler>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(Finalizers) private readonly finalizers: Finalizers,
  ) {}

  async gather(context: ReconcileContext, cluster: OfficialCluster, spec: ClusterSpec): Promise<Members> {
    const listed = <T extends Member>(cache: Cache<T>): T[] =>
      cache
        .lookup(byCluster, keyOf(cluster.metadata))
        .filter((member) => !isLeftBehind(member, cluster))
        .sort(oldestFirst);
    const name = defaultGroupOf(cluster);
    const groups = listed(this.groups);
    let first = groups.find(({ metadata }) => metadata.name === name);
    const others = groups.filter((group) => group !== first);
    const defaultFailure = await attempt(`write DaskWorkerGroup ${name}`, async () => {
      first = await this.writeDefault(context, cluster, spec, first);
    });

    const members: Members = { groups: [], autoscalers: [], defaultFailure };
    for (const group of first ? [first, ...others] : others) {
      // Its pods are being left to themselves.
      if (isOrphaning(group)) continue;
      const worker = readGroup(group);
      if (group === first && worker instanceof Problem)
        members.defaultFailure ??= new Problem(
          worker.reason,
          `DaskWorkerGroup ${name}: ${worker.message}`,
          worker,
        );
      const finalizer = worker instanceof Problem ? undefined : RETIRE_FINALIZER;
      const claimed = await this.claim(context, cluster, WorkerGroups, group, finalizer);
      if (claimed) members.groups.push({ ...claimed, worker });
    }
    for (const autoscaler of listed(this.autoscalers).filter((each) => !isDeleting(each))) {
      const claimed = await this.claim(context, cluster, Autoscalers, autoscaler);
      if (claimed) members.autoscalers.push(claimed);
    }
    return members;
  }

  private async writeDefault(
    context: ReconcileContext,
    cluster: OfficialCluster,
    spec: ClusterSpec,
    stored: Group | undefined,
  ): Promise<Group | undefined> {
    const wanted = defaultGroupChange(cluster, spec, stored);
    if (!wanted || (stored && isDeleting(stored))) return stored;
    if (!stored) {
      const other = this.groups.get(wanted.metadata);
      // One of an earlier cluster of this name is about to go, which wakes this one.
      if (other?.spec?.cluster === cluster.metadata.name) return undefined;
      if (other) {
        const message = `DaskWorkerGroup ${other.metadata.name} already exists and names another cluster`;
        throw new Problem('NameConflict', message);
      }
    }
    if (!stored || !controllerOf(stored))
      await confirmLive(context.client, OfficialClusters, cluster.metadata);
    return stored ? context.client.update(WorkerGroups, wanted) : context.client.create(WorkerGroups, wanted);
  }

  /** A member that another controller has made keeps its owner. Undefined if it has just gone. */
  private async claim<T extends Member>(
    context: ReconcileContext,
    cluster: OfficialCluster,
    kind: Resource<T>,
    member: T,
    finalizer?: string,
  ): Promise<Claimed<T> | undefined> {
    let object = member;
    try {
      const failure = await attempt(`adopt this ${kind.kind}`, async () => {
        const { adopted } = await this.ownership.claim<OfficialCluster, T>(context, {
          parentKind: OfficialClusters,
          parent: cluster,
          childKind: kind,
          candidates: [member],
          matches: () => true,
          finalizers: finalizer ? [finalizer] : [],
        });
        object = adopted[0] ?? member;
        if (finalizer) object = await this.finalizers.add<T>(context, kind, object, finalizer);
      });
      return { object, failure };
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }
}
