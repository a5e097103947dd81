import { type KubeObject, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  controllerOf,
  EventRecorder,
  type Index,
  isPodLive,
  Ownership,
  patchMetadata,
  PodSet,
  type Problem,
  randomSuffix,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { RetirementMetrics } from './metrics.ts';
import { type DaskCluster, REVISION_KEY, type Template, type WorkerGroup } from './model.ts';
import { endedWithItsWorker, hasLabels } from './pods.ts';
import type { GroupPlan } from './worker-plan.ts';

const MAX_STAMPS_PER_PASS = 100;
const NAMES_IN_EVENT = 5;

/** Pods that Tutti made and whose owner was deleted with `--cascade=orphan`, by namespace. */
const orphans: Index<Pod> = (pod) =>
  !controllerOf(pod) && pod.metadata.labels?.[REVISION_KEY] ? [pod.metadata.namespace ?? ''] : [];

/** Reads and writes the pods of a worker group. */
@injectable()
export class WorkerPods {
  constructor(
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
  ) {}

  async claim(context: ReconcileContext, cluster: DaskCluster, group: WorkerGroup): Promise<Pod[]> {
    const { owner: parent, ownerKind: parentKind } = cluster;
    const matches = hasLabels(group.labels);
    const candidates = [
      ...this.pods.ownedBy(parent),
      ...this.pods.lookup(orphans, parent.metadata.namespace ?? ''),
    ].filter(matches);
    const family = { parent, parentKind, childKind: Pods, candidates, matches };
    const { children } = await this.ownership.claim<KubeObject, Pod>(context, family);
    return children.map((pod) => endedWithItsWorker(pod, group.container));
  }

  /** As with a ReplicaSet, relabelling a pod takes it out of the cluster's care and leaves it running. */
  async releaseStrays(context: ReconcileContext, cluster: DaskCluster): Promise<void> {
    const { owner: parent, ownerKind: parentKind } = cluster;
    const groups = cluster.workerGroups.map(({ labels }) => hasLabels(labels));
    const matches = (pod: Pod): boolean => groups.some((inGroup) => inGroup(pod));
    const family = { parent, parentKind, childKind: Pods, candidates: this.pods.ownedBy(parent), matches };
    await this.ownership.claim<KubeObject, Pod>(context, family);
  }

  /** Gives the upstream operator's pods the present revision, so that the next edit rolls them. */
  stamp(context: ReconcileContext, pods: readonly Pod[], revision: string): Promise<Problem | undefined> {
    const unstamped = pods.filter((pod) => isPodLive(pod) && !pod.metadata.labels?.[REVISION_KEY]);
    return attempt('label a worker pod', async () => {
      for (const pod of unstamped.slice(0, MAX_STAMPS_PER_PASS))
        await patchMetadata(context, Pods, pod, { labels: { [REVISION_KEY]: revision } });
    });
  }

  remove(context: ReconcileContext, owner: KubeObject, plan: GroupPlan): Promise<Problem | undefined> {
    const count = (pod: Pod): void => {
      const outcome = plan.outcomes.get(pod);
      if (outcome) this.retirements.count(outcome);
    };
    return attempt('delete a worker pod', async () => {
      await this.podSet.deleteUnchanged(context, plan.drop, count);
      if (plan.force.length === 0) return;
      await this.podSet.delete(context, plan.force, count);
      const pods = listed(plan.force.map(({ metadata }) => metadata.name));
      const message = `Deleted ${pods} unretired, because the deadline has passed. Results held only there are lost`;
      this.events.warning(owner, 'WorkersRemovedByForce', message);
    });
  }

  create(
    context: ReconcileContext,
    owner: KubeObject,
    { create, report: { group } }: GroupPlan,
    { pod, revision }: Template,
  ): Promise<Problem | undefined> {
    const labels = { ...pod.metadata.labels, [REVISION_KEY]: revision };
    return attempt('create a worker pod', () =>
      this.podSet.create(context, owner, create, () => ({
        metadata: { ...pod.metadata, name: group.podPrefix + randomSuffix(5), labels },
        spec: pod.spec,
      })),
    );
  }

  /** Tells of the retirements that this plan begins. Returns whether the stored list changes at all. */
  announce(owner: KubeObject, { report: { group, retiring } }: GroupPlan): boolean {
    const known = new Set(group.retiring.map(({ id }) => id));
    const added = retiring.map(({ id }) => id).filter((id) => !known.has(id));
    if (added.length > 0) this.events.normal(owner, 'RetiringWorkers', `Retiring ${listed(added)}`);
    return added.length > 0 || retiring.length !== known.size;
  }
}

function listed(pods: readonly string[]): string {
  const more = pods.length > NAMES_IN_EVENT ? ` and ${pods.length - NAMES_IN_EVENT} more` : '';
  return `${pods.length === 1 ? 'pod' : 'pods'} ${pods.slice(0, NAMES_IN_EVENT).join(', ')}${more}`;
}
