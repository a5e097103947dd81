import {
  type Deployment,
  Deployments,
  isDeleting,
  type Pod,
  Pods,
  type PodTemplateSpec,
  type ReplicaSet,
  ReplicaSets,
} from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  Children,
  contains,
  creationProblem,
  EventRecorder,
  isControlledBy,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { isEdited, metadataOf } from '../child-metadata.ts';
import type { DaskCluster, Template } from '../model.ts';
import { hasLabels } from '../pods.ts';
import type { SchedulerPods, SchedulerRunner } from '../runners.ts';
import { crashedOnApiRoute, ROUTE_ADDED_KEY, withApi } from './api-route.ts';
import { announceReplacement } from './state.ts';

/** Two schedulers behind one Service would each get some of the workers. */
const SINGLE = { replicas: 1, strategy: { type: 'Recreate' } };

/** Runs the scheduler in a Deployment, which is replaced whole like the Service. */
@injectable()
export class SchedulerDeployment implements SchedulerRunner {
  constructor(
    @inject(cacheOf(Deployments)) private readonly deployments: Cache<Deployment>,
    @inject(cacheOf(ReplicaSets)) private readonly replicaSets: Cache<ReplicaSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async ensure(context: ReconcileContext, cluster: DaskCluster, mayCreate: boolean): Promise<SchedulerPods> {
    const { owner, ownerKind, scheduler } = cluster;
    const { name } = scheduler;
    const plan = { owner, ownerKind, name, adoptable: hasLabels(scheduler.labels) };
    let deployment: Deployment | undefined;
    const failure = await attempt(`write Deployment ${name}`, async () => {
      deployment = await this.children.find(context, { ...plan, kind: Deployments, cache: this.deployments });
      if (mayCreate || deployment) deployment = await this.write(context, cluster, deployment);
    });
    if (!deployment || !isControlledBy(deployment, owner))
      return { owned: false, pods: [], settled: false, failure };

    const { observedGeneration, updatedReplicas = 0 } = deployment.status ?? {};
    return {
      owned: true,
      pods: this.podsOf(deployment),
      settled: observedGeneration === deployment.metadata.generation && updatedReplicas > 0,
      failure,
      trouble: creationProblem(deployment, "The scheduler's pod"),
    };
  }

  private podsOf(deployment: Deployment): Pod[] {
    return this.replicaSets.ownedBy(deployment).flatMap((replicaSet) => this.pods.ownedBy(replicaSet));
  }

  private async write(
    { client }: ReconcileContext,
    cluster: DaskCluster,
    stored: Deployment | undefined,
  ): Promise<Deployment> {
    const { owner, scheduler } = cluster;
    const { template, labels, container } = scheduler;
    if (template instanceof Problem) throw template;
    const { revision } = template;
    const metadata = metadataOf(owner, scheduler, stored, revision);
    if (!stored?.spec) {
      const spec = { ...SINGLE, selector: { matchLabels: labels }, template: withApi(scheduler, template) };
      return client.create(Deployments, { metadata, spec });
    }
    const lacksApi =
      stored.spec.template.metadata?.annotations?.[ROUTE_ADDED_KEY] === revision &&
      this.podsOf(stored).some((pod) => crashedOnApiRoute(pod, container, revision));
    if (isDeleting(stored) || (!lacksApi && contains(stored, { metadata, spec: SINGLE }))) return stored;

    const edited = isEdited(stored, revision);
    const pod = edited ? withApi(scheduler, template) : lacksApi ? template.pod : undefined;
    const spec = { ...stored.spec, ...SINGLE, ...(pod && { template: selectedBy(stored, pod) }) };
    const updated = await client.update(Deployments, { metadata, spec });
    if (edited) announceReplacement(this.events, cluster);
    else if (lacksApi) {
      const message =
        "The scheduler's image has no HTTP API, so it is started again without. Only workers with no data " +
        'and no tasks can be removed';
      this.events.warning(owner, 'HttpApiUnavailable', message);
    }
    return updated;
  }
}

/** A selector cannot change, and an upstream operator's may hold any of the user's labels. */
function selectedBy({ spec }: Deployment, pod: Template['pod']): PodTemplateSpec {
  return {
    ...pod,
    metadata: { ...pod.metadata, labels: { ...pod.metadata.labels, ...spec?.selector.matchLabels } },
  };
}
