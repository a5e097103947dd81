import {
  type Deployment,
  Deployments,
  type DraftMeta,
  isDeleting,
  type KubeObject,
  type Service,
  Services,
} from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  Children,
  contains,
  controllerReference,
  EventRecorder,
  hashOf,
  isControlledBy,
  Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskCluster, REVISION_KEY } from './model.ts';
import { hasLabels } from './pods.ts';

export interface SchedulerObjects {
  /** Each is present only if the cluster owns it. */
  service?: Service;
  deployment?: Deployment;
  failure?: Problem;
}

/**
 * Keeps the scheduler's Service and Deployment. Both are replaced whole and not applied: an apply cannot
 * remove a field that the upstream operator wrote.
 */
@injectable()
export class SchedulerChildren {
  constructor(
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(cacheOf(Deployments)) private readonly deployments: Cache<Deployment>,
    @inject(Children) private readonly children: Children,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  async ensure(context: ReconcileContext, cluster: DaskCluster): Promise<SchedulerObjects> {
    const { owner, ownerKind, scheduler } = cluster;
    const { name } = scheduler;
    const plan = { owner, ownerKind, name, adoptable: hasLabels(scheduler.labels) };
    let service: Service | undefined;
    let deployment: Deployment | undefined;
    const serviceFailure = await attempt(`write Service ${name}`, async () => {
      service = await this.children.find(context, { ...plan, kind: Services, cache: this.services });
      service = await this.writeService(context, cluster, service);
    });
    const deploymentFailure = await attempt(`write Deployment ${name}`, async () => {
      deployment = await this.children.find(context, { ...plan, kind: Deployments, cache: this.deployments });
      if (service || deployment) deployment = await this.writeDeployment(context, cluster, deployment);
    });
    const owned = <T extends KubeObject>(child: T | undefined): T | undefined =>
      child && isControlledBy(child, owner) ? child : undefined;
    return {
      service: owned<Service>(service),
      deployment: owned<Deployment>(deployment),
      failure: serviceFailure ?? deploymentFailure,
    };
  }

  private async writeService(
    { client }: ReconcileContext,
    cluster: DaskCluster,
    stored: Service | undefined,
  ): Promise<Service> {
    const { ports, ...service } = withoutBlanks(cluster.scheduler.service);
    const wanted = { type: 'ClusterIP', ...service, ports: ports?.map(withoutBlanks) };
    const metadata = metadataOf(cluster, stored, hashOf(wanted));
    if (!stored) return client.create(Services, { metadata, spec: wanted });
    if (isDeleting(stored) || contains(stored, { metadata, spec: wanted })) return stored;
    // The API server keeps the addresses and node ports that it gave out, but not a class set by admission.
    const loadBalancerClass = wanted.type === 'LoadBalancer' ? stored.spec?.loadBalancerClass : undefined;
    return client.update(Services, { metadata, spec: { loadBalancerClass, ...wanted } });
  }

  private async writeDeployment(
    { client }: ReconcileContext,
    cluster: DaskCluster,
    stored: Deployment | undefined,
  ): Promise<Deployment> {
    const { template, labels, name } = cluster.scheduler;
    if (template instanceof Problem) throw template;
    const metadata = metadataOf(cluster, stored, template.revision);
    // Two schedulers behind one Service would each get some of the workers.
    const single = { replicas: 1, strategy: { type: 'Recreate' } };
    if (!stored?.spec) {
      const spec = { ...single, selector: { matchLabels: labels }, template: template.pod };
      return client.create(Deployments, { metadata, spec });
    }
    if (isDeleting(stored) || contains(stored, { metadata, spec: single })) return stored;

    // With no revision it is the upstream operator's, and what it runs counts as the present template.
    const edited = (stored.metadata.annotations?.[REVISION_KEY] ?? template.revision) !== template.revision;
    const spec = { ...stored.spec, ...single, ...(edited && { template: template.pod }) };
    const updated = await client.update(Deployments, { metadata, spec });
    if (edited) {
      const message = `Replacing scheduler ${name} because its template changed. This drops all tasks and results`;
      this.events.warning(cluster.owner, 'ReplacingScheduler', message);
    }
    return updated;
  }
}

/** Go clients write 0 or '' for a field that they leave to the server, which then never stores that value. */
function withoutBlanks<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== 0 && value !== '')) as T;
}

/** Whatever others have put on the stored child stays. */
function metadataOf(
  { owner, scheduler }: DaskCluster,
  stored: KubeObject | undefined,
  revision: string,
): DraftMeta {
  const others = stored?.metadata.ownerReferences?.filter(({ uid }) => uid !== owner.metadata.uid) ?? [];
  return {
    ...stored?.metadata,
    name: scheduler.name,
    namespace: owner.metadata.namespace,
    labels: { ...stored?.metadata.labels, ...scheduler.labels },
    annotations: { ...stored?.metadata.annotations, [REVISION_KEY]: revision },
    ownerReferences: [...others, controllerReference(owner)],
  };
}
