import { isDeepStrictEqual } from 'node:util';
import {
  type Deployment,
  Deployments,
  isDeleting,
  type Pod,
  Pods,
  type ReplicaSet,
  ReplicaSets,
  type Service,
  Services,
  type StatefulSet,
  StatefulSets,
} from '@tutti/kube';
import {
  attempt,
  byNamespace,
  type Cache,
  cacheOf,
  type ChildPlan,
  Children,
  controllerOf,
  creationProblem,
  isControlledBy,
  isPodFinished,
  PodSet,
  Problem,
  type ReconcileContext,
  REVISION_KEY,
  soonest,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { ensureChild, keptBy, metadataOf, type Written } from '../children.ts';
import type { DaskCluster, MetadataReport } from '../model.ts';
import { hasLabels } from '../pods.ts';
import { deploymentTemplateOf, restoredDeploymentTemplate } from '../restored-templates.ts';
import type { SchedulerPods, SchedulerRunner } from '../runners.ts';
import { RoleStatefulSets, templateRevision } from '../stateful-sets.ts';
import { recordedPod } from '../wanted-metadata.ts';
import { type RunningScheduler, type SchedulerEdit, SchedulerEdits, waitingAfter } from './edit.ts';
import type { Workload } from './revision.ts';

@injectable()
export class SchedulerService {
  constructor(
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(Children) private readonly children: Children,
  ) {}

  ensure(
    context: ReconcileContext,
    { owner, ownerKind, scheduler }: DaskCluster,
    edit: SchedulerEdit,
  ): Promise<Written<Service>> {
    const { name, labels } = scheduler;
    const child = {
      owner,
      ownerKind,
      name,
      kind: Services,
      cache: this.services,
      adoptable: hasLabels(labels),
    };
    const { ports, ...service } = withoutBlanks(scheduler.service);
    // A value that the pod cannot get would leave the Service with no endpoints.
    const fixed = Object.entries(edit.fixedLabels ?? {}).filter(([key]) =>
      Object.hasOwn(service.selector ?? {}, key),
    );
    const selector = { ...service.selector, ...Object.fromEntries(fixed) };
    const spec = { type: 'ClusterIP', ...service, selector, ports: ports?.map(withoutBlanks) };
    return ensureChild(this.children, context, child, () => ({
      wanted: () => ({ metadata: metadataOf(scheduler), spec }),
      // The new ports may not lead to the scheduler that still runs.
      keep: edit.behind ? ['spec.ports'] : [],
    }));
  }
}

/** Runs the scheduler in a Deployment. */
@injectable()
export class SchedulerDeployment implements SchedulerRunner {
  constructor(
    @inject(cacheOf(Deployments)) private readonly deployments: Cache<Deployment>,
    @inject(cacheOf(ReplicaSets)) private readonly replicaSets: Cache<ReplicaSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(SchedulerEdits) private readonly edits: SchedulerEdits,
  ) {}

  find(cluster: DaskCluster): RunningScheduler | undefined {
    return runningIn(this.deployments, cluster, (deployment) => this.podsOf(deployment));
  }

  async ensure(
    context: ReconcileContext,
    cluster: DaskCluster,
    mayCreate: boolean,
    edit: SchedulerEdit,
  ): Promise<SchedulerPods> {
    const { owner, ownerKind, scheduler } = cluster;
    const { name, labels, template } = scheduler;
    const child = {
      owner,
      ownerKind,
      name,
      kind: Deployments,
      cache: this.deployments,
      adoptable: hasLabels(labels),
    };
    let deployment: Deployment | undefined;
    let metadata: MetadataReport | undefined;
    const problem = await attempt(`write Deployment ${name}`, async () => {
      const stored = await this.children.find<Deployment>(context, child);
      deployment = stored;
      if (!stored && !mayCreate) return;
      if (template instanceof Problem) throw template;
      const found = stored && running(stored, cluster, (each) => this.podsOf(each));
      const prepared = await this.edits.prepare(context, cluster, template, found, edit);
      const { revision, write, annotations } = prepared.update;
      metadata = prepared.metadata;
      const restored = stored
        ? undefined
        : await restoredDeploymentTemplate(context.client, owner, scheduler, () =>
            this.replicaSets.lookup(byNamespace, owner.metadata.namespace ?? ''),
          );
      const own = metadataOf(scheduler, restored ? undefined : revision);
      const plan: ChildPlan<Deployment> = {
        ...child,
        wanted: () => ({
          metadata: { ...own, annotations: { ...own.annotations, ...annotations, ...restored?.annotations } },
          spec: {
            replicas: 1,
            strategy: { type: 'Recreate' },
            selector: { matchLabels: labels },
            // A selector cannot change, and an upstream operator's may hold any of the user's labels.
            template:
              restored?.template ?? recordedPod(scheduler, template, stored?.spec?.selector.matchLabels),
          },
        }),
        rollOut: () => write !== undefined,
        keep: ['spec.selector', ...keptBy(prepared.update)],
        enforce: ['spec.strategy', ...atMostOneReplica(stored)],
      };
      deployment = await this.children.write(context, plan, stored);
      if (stored && write === 'edit' && !isDeleting(stored)) this.edits.announce(cluster, edit);
      if (isControlledBy(deployment, owner)) await this.podSet.delete(context, this.leftOversOf(deployment));
    });
    if (!deployment || !isControlledBy(deployment, owner))
      return { owned: false, pods: [], settled: false, problem };
    return {
      editWaiting: waitingAfter(edit, problem),
      requeueAfterMs: edit.requeueAfterMs,
      metadata,
      owned: true,
      pods: this.podsOf(deployment),
      settled: this.isSettled(deployment),
      problem,
      warning: scaledToZero(deployment) ?? creationProblem(deployment, "The scheduler's pod"),
    };
  }

  /** A new annotation raises the generation too, and must not make a running scheduler count as starting. */
  private isSettled(deployment: Deployment): boolean {
    const { metadata, spec, status } = deployment;
    if (spec?.replicas === 0) return false;
    if (status?.observedGeneration === metadata.generation) return (status?.updatedReplicas ?? 0) > 0;
    const inUse = this.replicaSets.ownedBy(deployment).filter((set) => this.pods.ownedBy(set).length > 0);
    return inUse.every((set) => isDeepStrictEqual(deploymentTemplateOf(set), spec?.template));
  }

  /**
   * Evicted pods of an earlier template. Kubernetes goes on with `Recreate` when the last pod has gone, and counts
   * these too, so it would start no scheduler until the progress deadline.
   */
  private leftOversOf(deployment: Deployment): Pod[] {
    if (deployment.spec?.replicas === 0 || deployment.status?.updatedReplicas) return [];
    return this.replicaSets
      .ownedBy(deployment)
      .filter(({ spec }) => spec?.replicas === 0)
      .flatMap((replicaSet) => this.pods.ownedBy(replicaSet))
      .filter((pod) => isPodFinished(pod) && !isDeleting(pod));
  }

  private podsOf(deployment: Deployment): Pod[] {
    return this.replicaSets.ownedBy(deployment).flatMap((replicaSet) => this.pods.ownedBy(replicaSet));
  }
}

/** Runs the scheduler in a StatefulSet, which never has two pods of one name. */
@injectable()
export class SchedulerStatefulSet implements SchedulerRunner {
  constructor(
    @inject(RoleStatefulSets) private readonly sets: RoleStatefulSets,
    @inject(cacheOf(StatefulSets)) private readonly cache: Cache<StatefulSet>,
    @inject(SchedulerEdits) private readonly edits: SchedulerEdits,
  ) {}

  find(cluster: DaskCluster): RunningScheduler | undefined {
    return runningIn(this.cache, cluster, (set) => this.sets.podsOf(set));
  }

  async ensure(
    context: ReconcileContext,
    cluster: DaskCluster,
    mayCreate: boolean,
    edit: SchedulerEdit,
  ): Promise<SchedulerPods> {
    const { owner, ownerKind, scheduler } = cluster;
    const { template } = scheduler;
    const role = { ...scheduler, owner, ownerKind };
    const found = await this.sets.find(context, role);
    const usable = template instanceof Problem || !mayCreate ? undefined : template;
    const stored = found.stored && running(found.stored, cluster, (set) => this.sets.podsOf(set));
    const prepared = usable && (await this.edits.prepare(context, cluster, usable, stored, edit));
    const { set, rolledOut, ...written } = await this.sets.write(context, role, found, {
      source: usable && prepared && { template: usable, ...prepared.update },
      replicas: 1,
      updateStrategy: 'RollingUpdate',
      enforce: atMostOneReplica(found.stored),
    });
    const problem = written.problem ?? (template instanceof Problem ? template : undefined);
    if (!set) return { owned: false, pods: [], settled: false, problem };

    if (rolledOut) this.edits.announce(cluster, edit);
    const pods = this.sets.podsOf(set);
    const settled =
      set.spec?.replicas !== 0 &&
      pods.every(({ metadata }) => metadata.labels?.[REVISION_KEY] === templateRevision(set));
    const { warning = scaledToZero(set), requeueAfterMs } = await this.sets.explainMissingPod(
      context,
      set,
      pods,
    );
    return {
      ...{ owned: true, pods, settled, problem, warning },
      editWaiting: waitingAfter(edit, problem),
      metadata: prepared?.metadata,
      requeueAfterMs: soonest([requeueAfterMs, edit.requeueAfterMs]),
    };
  }
}

function runningIn<T extends Workload>(
  cache: Cache<T>,
  cluster: DaskCluster,
  podsOf: (workload: T) => Pod[],
): RunningScheduler | undefined {
  const { owner, scheduler } = cluster;
  const workload = cache.get({ namespace: owner.metadata.namespace, name: scheduler.name });
  if (!workload) return undefined;
  const isOurs = controllerOf(workload)
    ? isControlledBy(workload, owner)
    : hasLabels(scheduler.labels)(workload);
  return isOurs ? running(workload, cluster, podsOf) : undefined;
}

/** Only pods that the cluster owns may be called or patched. */
function running<T extends Workload>(
  workload: T,
  { owner }: DaskCluster,
  podsOf: (workload: T) => Pod[],
): RunningScheduler {
  return { workload, pods: isControlledBy(workload, owner) ? podsOf(workload) : [] };
}

/**
 * Two schedulers behind one Service would each get some of the workers, so a second replica is taken away. Whoever
 * scales to 0 means to stop the scheduler, and starting it again would bring no result back.
 */
function atMostOneReplica(stored: Workload | undefined): string[] {
  return stored?.spec?.replicas === 0 ? [] : ['spec.replicas'];
}

function scaledToZero({ kind, metadata, spec }: Workload): Problem | undefined {
  if (spec?.replicas !== 0) return undefined;
  const message = `${kind} ${metadata.name} has been scaled to 0. Scale it to 1 to start the scheduler`;
  return new Problem('SchedulerScaledToZero', message);
}

/** Go clients write 0 or '' for a field that they leave to the server, which then never stores that value. */
function withoutBlanks<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== 0 && value !== '')) as T;
}
