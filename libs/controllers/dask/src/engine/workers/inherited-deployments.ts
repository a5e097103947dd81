import {
  type Deployment,
  Deployments,
  formatTime,
  isDeleting,
  type Pod,
  Pods,
  type ReplicaSet,
  ReplicaSets,
} from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  isPodFinished,
  isPodLive,
  patchMetadata,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { REVISION_KEY, type WorkerGroup } from '../model.ts';
import { hasLabels, isRunning } from '../pods.ts';

const MAX_WRITES_PER_PASS = 100;

export interface Inherited {
  /** The Deployment of each pod. */
  holders: Map<Pod, Deployment>;
  container: string;
  failure?: Problem;
}

/** Workers that each have a Deployment of their own, as the official operator runs them. None is ever made. */
@injectable()
export class InheritedDeployments {
  constructor(
    @inject(cacheOf(Deployments)) private readonly deployments: Cache<Deployment>,
    @inject(cacheOf(ReplicaSets)) private readonly replicaSets: Cache<ReplicaSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
  ) {}

  async observe(context: ReconcileContext, group: WorkerGroup, revision?: string): Promise<Inherited> {
    const holders = new Map<Pod, Deployment>();
    const writes: (() => Promise<unknown>)[] = [];
    for (const deployment of this.deployments.ownedBy(group.owner).filter(hasLabels(group.labels))) {
      const { metadata, status } = deployment;
      const pods = this.replicaSets
        .ownedBy(deployment)
        .flatMap((replicaSet) => this.pods.ownedBy(replicaSet))
        .filter((pod) => !isPodFinished(pod));
      for (const pod of pods) holders.set(goingWith(deployment, pod), deployment);
      if (isDeleting(deployment)) continue;
      if (pods.length === 0 && !status?.replicas) {
        // It holds nothing, and a plain pod takes its place.
        const { resourceVersion } = metadata;
        writes.push(() => context.client.delete(Deployments, metadata, { resourceVersion }));
      } else if (revision !== undefined && !metadata.labels?.[REVISION_KEY]) {
        const labels = { [REVISION_KEY]: revision };
        writes.push(() => patchMetadata(context, Deployments, deployment, { labels }));
      }
    }
    const failure = await attempt("take over a worker's Deployment", async () => {
      for (const write of writes.slice(0, MAX_WRITES_PER_PASS)) await write();
    });
    return { holders, container: group.container, failure };
  }

  /** Deletes the Deployments of those of these pods that have one. */
  async remove(
    { client }: ReconcileContext,
    { holders, container }: Inherited,
    pods: readonly Pod[],
    onRemoved: (pod: Pod) => void,
  ): Promise<void> {
    const going = new Set(pods);
    const inUse = new Set(
      [...holders].flatMap(([pod, holder]) => (isPodLive(pod) && !going.has(pod) ? holder : [])),
    );
    let shared: Deployment | undefined;
    for (const pod of pods) {
      const deployment = holders.get(pod);
      if (!deployment) continue;
      // It may be going only because it was not running, and no precondition reaches from a Deployment to its pod.
      const live = isRunning(pod, container) ? undefined : await client.find(Pods, pod.metadata);
      if (live && isRunning(live, container)) continue;
      if (inUse.has(deployment)) shared ??= deployment;
      // In the foreground, so that the pod can be traced until it has gone.
      else if (await client.delete(Deployments, deployment.metadata, { propagationPolicy: 'Foreground' }))
        onRemoved(pod);
    }
    if (!shared) return;
    const message = `Deployment ${shared.metadata.name} cannot be removed while it has another worker that is needed. Give it one pod`;
    throw new Problem('DeploymentShared', message);
  }
}

/** The garbage collector takes a moment to reach the pod of a deleted Deployment. */
function goingWith({ metadata }: Deployment, pod: Pod): Pod {
  if (!metadata.deletionTimestamp || isDeleting(pod)) return pod;
  const graceMs = (pod.spec.terminationGracePeriodSeconds ?? 30) * 1000;
  const deletionTimestamp = formatTime(new Date(Date.parse(metadata.deletionTimestamp) + graceMs));
  return { ...pod, metadata: { ...pod.metadata, deletionTimestamp } };
}
