import { isDeepStrictEqual } from 'node:util';
import {
  type Deployment,
  Deployments,
  type Pod,
  Pods,
  type ReplicaSet,
  ReplicaSets,
  type Service,
  Services,
  type StatefulSet,
} from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  Children,
  creationProblem,
  EventRecorder,
  Problem,
  type ReconcileContext,
  REVISION_KEY,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { ensureChild, isOutdated, metadataOf, type Written } from '../children.ts';
import type { DaskCluster } from '../model.ts';
import { hasLabels } from '../pods.ts';
import type { SchedulerPods, SchedulerRunner } from '../runners.ts';
import { RoleStatefulSets, templateRevision } from '../stateful-sets.ts';
import { crashedOnApiRoute, ROUTE_ADDED_KEY, withApi } from './api-route.ts';

type Workload = Deployment | StatefulSet;

@injectable()
export class SchedulerService {
  constructor(
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(Children) private readonly children: Children,
  ) {}

  ensure(context: ReconcileContext, { owner, ownerKind, scheduler }: DaskCluster): Promise<Written<Service>> {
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
    const spec = { type: 'ClusterIP', ...service, ports: ports?.map(withoutBlanks) };
    return ensureChild(this.children, context, child, () => ({
      wanted: () => ({ metadata: metadataOf(scheduler), spec }),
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
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async ensure(context: ReconcileContext, cluster: DaskCluster, mayCreate: boolean): Promise<SchedulerPods> {
    const { owner, ownerKind, scheduler } = cluster;
    const { name, labels, container, template } = scheduler;
    const child = {
      owner,
      ownerKind,
      name,
      kind: Deployments,
      cache: this.deployments,
      adoptable: hasLabels(labels),
    };
    let replacedFor: 'edit' | 'missing API' | undefined;
    const { child: deployment, problem } = await ensureChild<Deployment>(
      this.children,
      context,
      child,
      (stored) => {
        if (!stored && !mayCreate) return undefined;
        if (template instanceof Problem) throw template;
        const { revision } = template;
        const hasRoute = stored?.spec?.template.metadata?.annotations?.[ROUTE_ADDED_KEY] === revision;
        if (isOutdated(stored, revision)) replacedFor = 'edit';
        else if (hasRoute && this.podsOf(stored).some((pod) => crashedOnApiRoute(pod, container, revision)))
          replacedFor = 'missing API';
        const addsRoute = !stored || replacedFor === 'edit' || (hasRoute && !replacedFor);
        const pod = addsRoute ? withApi(scheduler, template) : template.pod;
        // A selector cannot change, and an upstream operator's may hold any of the user's labels.
        const podLabels = { ...pod.metadata.labels, ...stored?.spec?.selector.matchLabels };
        return {
          wanted: () => ({
            metadata: metadataOf(scheduler, revision),
            spec: {
              replicas: 1,
              strategy: { type: 'Recreate' },
              selector: { matchLabels: labels },
              template: { ...pod, metadata: { ...pod.metadata, labels: podLabels } },
            },
          }),
          rollOut: () => replacedFor !== undefined,
          keep: ['spec.selector'],
          enforce: ['spec.strategy', ...atMostOneReplica(stored)],
        };
      },
    );
    if (!deployment) return { owned: false, pods: [], settled: false, problem };

    if (!problem && replacedFor === 'edit') announceReplacement(this.events, cluster);
    if (!problem && replacedFor === 'missing API') {
      const message =
        "The scheduler's image has no HTTP API, so it is started again without. Only workers with no data " +
        'and no tasks can be removed';
      this.events.warning(owner, 'HttpApiUnavailable', message);
    }
    return {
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
    return inUse.every((set) => isDeepStrictEqual(templateOf(set), spec?.template));
  }

  private podsOf(deployment: Deployment): Pod[] {
    return this.replicaSets.ownedBy(deployment).flatMap((replicaSet) => this.pods.ownedBy(replicaSet));
  }
}

/** Runs the scheduler in a StatefulSet, which never has two pods of one name. Its command adds the API. */
@injectable()
export class SchedulerStatefulSet implements SchedulerRunner {
  constructor(
    @inject(RoleStatefulSets) private readonly sets: RoleStatefulSets,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async ensure(context: ReconcileContext, cluster: DaskCluster, mayCreate: boolean): Promise<SchedulerPods> {
    const { owner, ownerKind, scheduler } = cluster;
    const { template } = scheduler;
    const role = { ...scheduler, owner, ownerKind };
    const found = await this.sets.find(context, role);
    const { set, rolledOut, ...written } = await this.sets.write(context, role, found, {
      template: template instanceof Problem || !mayCreate ? undefined : template,
      replicas: 1,
      updateStrategy: 'RollingUpdate',
      enforce: atMostOneReplica(found.stored),
    });
    const problem = written.problem ?? (template instanceof Problem ? template : undefined);
    if (!set) return { owned: false, pods: [], settled: false, problem };

    if (rolledOut) announceReplacement(this.events, cluster);
    const pods = this.sets.podsOf(set);
    const settled =
      set.spec?.replicas !== 0 &&
      pods.every(({ metadata }) => metadata.labels?.[REVISION_KEY] === templateRevision(set));
    const { warning = scaledToZero(set), requeueAfterMs } = await this.sets.explainMissingPod(
      context,
      set,
      pods,
    );
    return { owned: true, pods, settled, problem, warning, requeueAfterMs };
  }
}

/**
 * Two schedulers behind one Service would each get some of the workers, so a second replica is taken away. Whoever
 * scales to 0 means to stop the scheduler, and starting it again would bring no result back.
 */
function atMostOneReplica(stored: Workload | undefined): string[] {
  return stored?.spec?.replicas === 0 ? [] : ['spec.replicas'];
}

/** As its Deployment has it. */
function templateOf({ spec }: ReplicaSet): object {
  const { 'pod-template-hash': hash, ...labels } = spec?.template?.metadata?.labels ?? {};
  return { ...spec?.template, metadata: { ...spec?.template?.metadata, labels } };
}

function scaledToZero({ kind, metadata, spec }: Workload): Problem | undefined {
  if (spec?.replicas !== 0) return undefined;
  const message = `${kind} ${metadata.name} has been scaled to 0. Scale it to 1 to start the scheduler`;
  return new Problem('SchedulerScaledToZero', message);
}

function announceReplacement(events: EventRecorder, { owner, scheduler }: DaskCluster): void {
  const message = `Replacing scheduler ${scheduler.name} because its template changed. This drops all tasks and results`;
  events.warning(owner, 'ReplacingScheduler', message);
}

/** Go clients write 0 or '' for a field that they leave to the server, which then never stores that value. */
function withoutBlanks<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== 0 && value !== '')) as T;
}
