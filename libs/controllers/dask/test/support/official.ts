import {
  type Container,
  Deployments,
  type DraftMeta,
  type Pod,
  Pods,
  type PodSpec,
  type Resource,
  Services,
} from '@tutti/kube';
import { type CustomObject, isPodReady } from '@tutti/runtime';
import { eventsOf, eventually, findCondition, type FoundCondition, type TestCluster } from '@tutti/testing';
import {
  type Autoscaler,
  Autoscalers,
  type Group,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
} from '../../src/apis/official/kinds.ts';

export type Spec = NonNullable<OfficialCluster['spec']>;

export const KOPF = 'kopf.zalando.org/KopfFinalizerMarker';

export function podOf(name: string, container: Partial<Container> = {}): PodSpec {
  return { containers: [{ name, image: 'dask:1', ...container }] };
}

export function specOf(replicas: number, more: Partial<Spec> = {}): Spec {
  return {
    scheduler: { spec: podOf('scheduler'), service: {} },
    worker: { replicas, spec: podOf('worker') },
    ...more,
  };
}

/** One DaskCluster of kubernetes.dask.org and all that belongs to it, as its user sees them. */
export class Site {
  readonly key: { namespace: string; name: string };

  constructor(
    private readonly cluster: TestCluster,
    readonly namespace: string,
    readonly name: string,
  ) {
    this.key = { namespace, name };
  }

  static async inNewNamespace(cluster: TestCluster, name = 'calc'): Promise<Site> {
    return new Site(cluster, await cluster.createNamespace(), name);
  }

  static async running(cluster: TestCluster, replicas: number, more?: Partial<Spec>): Promise<Site> {
    const site = await Site.inNewNamespace(cluster);
    await site.create(specOf(replicas, more));
    await site.settles(replicas);
    await site.reaches(OfficialClusters, site.name, 'Running');
    return site;
  }

  readonly hasRole =
    (role: string) =>
    ({ metadata }: Pod): boolean =>
      metadata.namespace === this.namespace && metadata.labels?.['dask.org/component'] === role;

  at(name: string): { namespace: string; name: string } {
    return { namespace: this.namespace, name };
  }

  kubectl(...args: string[]): Promise<string> {
    return this.cluster.kubectl(['-n', this.namespace, ...args]);
  }

  create(spec: Spec, metadata: Partial<DraftMeta> = {}): Promise<OfficialCluster> {
    return this.cluster.client.create(OfficialClusters, { metadata: { ...metadata, ...this.key }, spec });
  }

  read(): Promise<OfficialCluster> {
    return this.cluster.client.get(OfficialClusters, this.key);
  }

  async edit(spec: object): Promise<void> {
    await this.cluster.client.patch(OfficialClusters, this.key, { spec });
  }

  addGroup(suffix: string, replicas: number, worker: Partial<Spec['worker']> = {}): Promise<Group> {
    return this.cluster.client.create(WorkerGroups, {
      metadata: this.at(`${this.name}-${suffix}`),
      spec: { cluster: this.name, worker: { replicas, spec: podOf('worker'), ...worker } },
    });
  }

  group(suffix = 'default'): Promise<Group> {
    return this.cluster.client.get(WorkerGroups, this.at(`${this.name}-${suffix}`));
  }

  /** As the Python client does it. */
  async scale(replicas: number, suffix = 'default'): Promise<void> {
    await this.cluster.client.delete(Autoscalers, this.key);
    await this.cluster.client.patch(WorkerGroups, this.at(`${this.name}-${suffix}`), {
      spec: { worker: { replicas } },
    });
  }

  adapt(spec: object, name = this.name): Promise<Autoscaler> {
    return this.cluster.client.create(Autoscalers, {
      metadata: this.at(name),
      spec: { cluster: this.name, ...spec },
    });
  }

  service() {
    return this.cluster.client.get(Services, this.at(`${this.name}-scheduler`));
  }

  deployment() {
    return this.cluster.client.get(Deployments, this.at(`${this.name}-scheduler`));
  }

  /** In any state. */
  async pods(role: string): Promise<Pod[]> {
    return (await this.cluster.client.list(Pods, { namespace: this.namespace })).filter(this.hasRole(role));
  }

  async workers(suffix = 'default'): Promise<Pod[]> {
    return (await this.pods('worker')).filter(
      ({ metadata }) => metadata.labels?.['dask.org/workergroup-name'] === `${this.name}-${suffix}`,
    );
  }

  /** Waits until a condition has this reason for the present generation. */
  reaches(
    kind: Resource<CustomObject>,
    name: string,
    reason: string,
    type = 'Ready',
  ): Promise<FoundCondition> {
    return eventually(async () => {
      const object = await this.cluster.client.get(kind, this.at(name));
      const condition = findCondition(object, type);
      expect(condition).toMatchObject({ reason, observedGeneration: object.metadata.generation });
      return condition!;
    });
  }

  /** Waits until a group is Ready with exactly these many pods and none retiring, and returns them. */
  settles(count: number, suffix = 'default', isWanted: (pod: Pod) => boolean = () => true): Promise<Pod[]> {
    return eventually(async () => {
      const group = await this.group(suffix);
      expect(findCondition(group, 'Ready')).toMatchObject({
        status: 'True',
        observedGeneration: group.metadata.generation,
      });
      expect(group.status).toMatchObject({ replicas: count, readyReplicas: count, updatedReplicas: count });
      expect(group.status?.retiring).toBeUndefined();
      const pods = await this.workers(suffix);
      expect(pods.map((pod) => isPodReady(pod) && isWanted(pod))).toEqual(Array(count).fill(true));
      return pods;
    });
  }

  async isGone(kind: Resource, name: string): Promise<void> {
    await eventually(async () => expect(await this.cluster.client.find(kind, this.at(name))).toBeUndefined());
  }

  /** `event` is `Type Reason`. */
  async hasEvent(object: CustomObject, event: string): Promise<void> {
    await eventually(async () => {
      const events = await eventsOf(this.cluster.client, object);
      expect(events.map(({ type, reason }) => `${type} ${reason}`)).toContain(event);
    });
  }
}
