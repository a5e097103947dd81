import { type Deployment, Deployments, type KubeObject, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  claimOf,
  controllerOf,
  type Index,
  isPodLive,
  isRestored,
  Ownership,
  PodSet,
  randomSuffix,
  type ReconcileContext,
  REVISION_KEY,
  withEarlyFailures,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { Template, WorkerGroup } from '../model.ts';
import { type Origin, PodMetadata } from '../pod-metadata.ts';
import { hasLabels } from '../pods.ts';
import type { WorkerRunner, WorkerSet } from '../runners.ts';
import type { IsMisdirected } from '../scheduler/address.ts';
import { BASELINE_KEY, recordedPod, WantedMetadata } from '../wanted-metadata.ts';
import { EarlierRevisions } from './earlier-revisions.ts';
import { heldReport } from './held.ts';
import type { GroupPlan } from './plan.ts';
import { UpstreamDeployments } from './upstream-deployments.ts';

/** Of Deployments, in a takeover. Their watch events start the next pass. */
const MAX_WRITES_PER_PASS = 100;

/** A restore leaves them, and so does deleting their owner with `--cascade=orphan`. */
const orphansByNamespace: Index<Pod> = (pod) => (controllerOf(pod) ? [] : [pod.metadata.namespace ?? '']);

/** Whether Tutti made the orphan. One of CHARM's operator is known by its name, and comes only from a backup. */
function wasMadeFor({ name }: WorkerGroup, pod: Pod): boolean {
  if (pod.metadata.labels?.[REVISION_KEY]) return true;
  return isRestored(pod) && pod.metadata.name.replace(/-[a-z0-9]{5}$/, '') === name;
}

/** Runs new workers as plain pods, beside those that an upstream operator left in Deployments. */
@injectable()
export class PlainPods implements WorkerRunner {
  constructor(
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Ownership) private readonly ownership: Ownership,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(PodMetadata) private readonly podMetadata: PodMetadata,
    @inject(UpstreamDeployments) private readonly deployments: UpstreamDeployments,
  ) {}

  observe(
    context: ReconcileContext,
    group: WorkerGroup,
    template: Template | undefined,
    isMisdirected: IsMisdirected,
  ): WorkerSet {
    const { owner: parent, ownerKind: parentKind } = group;
    const matches = hasLabels(group.labels);
    const candidates = [
      ...this.pods.ownedBy(parent),
      ...this.pods
        .lookup(orphansByNamespace, parent.metadata.namespace ?? '')
        .filter((pod) => matches(pod) && wasMadeFor(group, pod)),
    ];
    // As with a ReplicaSet, relabelling a pod takes it out of the cluster's care and leaves it running.
    const plain = candidates.filter((pod) => ['keep', 'adopt'].includes(claimOf(parent, pod, matches(pod))));
    const deployed = this.deployments.observe(group, isMisdirected);
    const isPlain = (pod: Pod): boolean => !deployed.holders.has(pod);
    const pods = [...plain.filter((pod) => !isMisdirected(pod.spec)), ...deployed.holders.keys()];
    const wanted = template && new WantedMetadata(group, template);
    const revisions = wanted && new EarlierRevisions(template, wanted, () => [...plain, ...deployed.inUse]);
    // A Deployment's pod has a revision only if the Deployment could not be written.
    const stampedOf = (pod: Pod): KubeObject =>
      pod.metadata.labels?.[REVISION_KEY] ? pod : (deployed.holders.get(pod) ?? pod);
    const isCurrent = (pod: Pod): boolean => revisions?.isCurrent(stampedOf(pod)) ?? true;
    const isHeld = template?.interimRevision !== undefined;
    // A worker gets its baseline first, and a pod its owner.
    const originOf = (pod: Pod): Origin | undefined => {
      const deployment = deployed.holders.get(pod);
      const baseline = stampedOf(pod).metadata.annotations?.[BASELINE_KEY];
      if (deployment)
        return baseline === undefined && stampedOf(pod) === deployment
          ? undefined
          : { baseline, selector: deployment.spec?.selector.matchLabels };
      return revisions?.dueOn(pod) || !controllerOf(pod) ? undefined : { baseline };
    };
    return {
      pods,
      isCurrent: isHeld ? (): boolean => true : isCurrent,
      claim: async () => {
        let owned: Pod[] = [];
        const unclaimed = await attempt('adopt or release a worker pod', async () => {
          const request = { parent, parentKind, childKind: Pods, candidates, matches };
          owned = (await this.ownership.claim<KubeObject, Pod>(context, request)).children;
          const orphans = {
            ...request,
            childKind: Deployments,
            candidates: deployed.orphans,
            matches: (): boolean => true,
          };
          await this.ownership.claim<KubeObject, Deployment>(context, orphans);
        });
        if (unclaimed) throw unclaimed;
        return attempt('take over a worker', async () => {
          const live = owned.filter(isPodLive);
          await this.podSet.delete(
            context,
            live.filter((pod) => isMisdirected(pod.spec)),
          );
          for (const { metadata } of deployed.unwanted.slice(0, MAX_WRITES_PER_PASS))
            await context.client.delete(Deployments, metadata, { resourceVersion: metadata.resourceVersion });
          await revisions?.stampPods(
            context,
            live.filter((pod) => !isMisdirected(pod.spec)),
          );
          await revisions?.stampDeployments(context, deployed.inUse, (deployment) =>
            pods.filter((pod) => deployed.holders.get(pod) === deployment && isPodLive(pod)),
          );
        });
      },
      remove: ({ drop, force }, onRemoved) =>
        attempt('remove a worker', async () => {
          await this.podSet.deleteUnchanged(context, drop.filter(isPlain), onRemoved);
          await this.podSet.delete(context, force.filter(isPlain), onRemoved);
          await this.deployments.remove(context, deployed, [...drop, ...force], onRemoved);
        }),
      grow: async (plan) => {
        if (!template || !wanted) return {};
        const problem = await attempt('add a worker', () => this.create(context, group, template, plan));
        const metadata = await this.podMetadata.sync(context, pods, wanted, originOf);
        return { problem, metadata, ...(isHeld && heldReport(pods, isCurrent)) };
      },
    };
  }

  private async create(
    context: ReconcileContext,
    group: WorkerGroup,
    template: Template,
    { create: count, earlyFailures }: GroupPlan,
  ): Promise<void> {
    if (count === 0) return;
    const { owner, name } = group;
    const pod = recordedPod(group, template);
    const labels = { ...pod.metadata.labels, [REVISION_KEY]: template.interimRevision ?? template.revision };
    await this.podSet.create(context, owner, count, () =>
      withEarlyFailures(
        {
          metadata: { ...pod.metadata, name: `${name}-${randomSuffix(5)}`, labels },
          // A retired worker exits with 0, and must stay down.
          spec: { ...pod.spec, restartPolicy: 'OnFailure' },
        },
        earlyFailures,
      ),
    );
  }
}
