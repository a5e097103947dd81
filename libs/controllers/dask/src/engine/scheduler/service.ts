import { isDeleting, type Service, Services } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  Children,
  contains,
  hashOf,
  isControlledBy,
  type Problem,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { metadataOf } from '../child-metadata.ts';
import type { DaskCluster } from '../model.ts';
import { hasLabels } from '../pods.ts';

export interface KeptService {
  /** Present only if the cluster owns it. */
  service?: Service;
  failure?: Problem;
}

/** Replaces the Service whole: an apply cannot remove a field that the upstream operator wrote. */
@injectable()
export class SchedulerService {
  constructor(
    @inject(cacheOf(Services)) private readonly services: Cache<Service>,
    @inject(Children) private readonly children: Children,
  ) {}

  async ensure(context: ReconcileContext, cluster: DaskCluster): Promise<KeptService> {
    const { owner, ownerKind, scheduler } = cluster;
    const { name } = scheduler;
    const plan = { owner, ownerKind, name, adoptable: hasLabels(scheduler.labels) };
    let service: Service | undefined;
    const failure = await attempt(`write Service ${name}`, async () => {
      service = await this.children.find(context, { ...plan, kind: Services, cache: this.services });
      service = await this.write(context, cluster, service);
    });
    return { service: service && isControlledBy(service, owner) ? service : undefined, failure };
  }

  private async write(
    { client }: ReconcileContext,
    { owner, scheduler }: DaskCluster,
    stored: Service | undefined,
  ): Promise<Service> {
    const { ports, ...service } = withoutBlanks(scheduler.service);
    const wanted = { type: 'ClusterIP', ...service, ports: ports?.map(withoutBlanks) };
    const metadata = metadataOf(owner, scheduler, stored, hashOf(wanted));
    if (!stored) return client.create(Services, { metadata, spec: wanted });
    if (isDeleting(stored) || contains(stored, { metadata, spec: wanted })) return stored;
    // The API server keeps the addresses and node ports that it gave out, but not a class set by admission.
    const loadBalancerClass = wanted.type === 'LoadBalancer' ? stored.spec?.loadBalancerClass : undefined;
    return client.update(Services, { metadata, spec: { loadBalancerClass, ...wanted } });
  }
}

/** Go clients write 0 or '' for a field that they leave to the server, which then never stores that value. */
function withoutBlanks<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== 0 && value !== '')) as T;
}
