import { type KubeObject, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  controllerOf,
  type Index,
  isPodLive,
  Ownership,
  patchMetadata,
  PodSet,
  randomSuffix,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { REVISION_KEY, type Template, type WorkerGroup } from '../model.ts';
import { hasLabels } from '../pods.ts';
import type { WorkerRunner, WorkerSet } from '../runners.ts';
import { InheritedDeployments } from './inherited-deployments.ts';

const MAX_STAMPS_PER_PASS = 100;

/** Pods that Tutti made and whose owner was deleted with `--cascade=orphan`, by namespace. */
const orphans: Index<Pod> = (pod) =>
  !controllerOf(pod) && pod.metadata.labels?.[REVISION_KEY] ? [pod.metadata.namespace ?? ''] : [];

/** Runs new workers as plain pods, beside those that an upstream operator left in Deployments. */
@injectable()
export class PlainPods implements WorkerRunner {
  constructor(
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(InheritedDeployments) private readonly deployments: InheritedDeployments,
  ) {}

  async observe(
    context: ReconcileContext,
    group: WorkerGroup,
    template: Template | undefined,
  ): Promise<WorkerSet> {
    const revision = template?.revision;
    const plain = await this.claim(context, group);
    const inherited = await this.deployments.observe(context, group, revision);
    const isPlain = (pod: Pod): boolean => !inherited.holders.has(pod);
    const failure = await attempt('label a worker pod', () => stamp(context, plain, revision));
    return {
      pods: [...plain, ...inherited.holders.keys()],
      failure: failure ?? inherited.failure,
      // One with no revision is the upstream operator's, and is about to be given the present one.
      isCurrent: (pod) =>
        revision === undefined ||
        ((inherited.holders.get(pod) ?? pod).metadata.labels?.[REVISION_KEY] ?? revision) === revision,
      remove: async ({ drop, force }, onRemoved) => {
        await this.podSet.deleteUnchanged(context, drop.filter(isPlain), onRemoved);
        await this.podSet.delete(context, force.filter(isPlain), onRemoved);
        await this.deployments.remove(context, inherited, [...drop, ...force], onRemoved);
      },
      grow: async ({ create }) => {
        if (template) await this.create(context, group, template, create);
      },
    };
  }

  /** As with a ReplicaSet, relabelling a pod takes it out of the cluster's care and leaves it running. */
  private async claim(context: ReconcileContext, group: WorkerGroup): Promise<Pod[]> {
    const { owner: parent, ownerKind: parentKind } = group;
    const matches = hasLabels(group.labels);
    const candidates = [
      ...this.pods.ownedBy(parent),
      ...this.pods.lookup(orphans, parent.metadata.namespace ?? '').filter(matches),
    ];
    const family = { parent, parentKind, childKind: Pods, candidates, matches };
    const { children } = await this.ownership.claim<KubeObject, Pod>(context, family);
    return children;
  }

  private async create(
    context: ReconcileContext,
    { owner, name }: WorkerGroup,
    { pod, revision }: Template,
    count: number,
  ): Promise<void> {
    const labels = { ...pod.metadata.labels, [REVISION_KEY]: revision };
    await this.podSet.create(context, owner, count, () => ({
      metadata: { ...pod.metadata, name: `${name}-${randomSuffix(5)}`, labels },
      // A retired worker exits with 0, and must stay down.
      spec: { ...pod.spec, restartPolicy: 'OnFailure' },
    }));
  }
}

/** Gives the upstream operator's pods the present revision, so that the next edit rolls them. */
async function stamp(context: ReconcileContext, pods: readonly Pod[], revision?: string): Promise<void> {
  if (revision === undefined) return;
  const unstamped = pods.filter((pod) => isPodLive(pod) && !pod.metadata.labels?.[REVISION_KEY]);
  for (const pod of unstamped.slice(0, MAX_STAMPS_PER_PASS))
    await patchMetadata(context, Pods, pod, { labels: { [REVISION_KEY]: revision } });
}
