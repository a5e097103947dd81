import {
  type Container,
  Deployments,
  type KubeObject,
  type ObjectKey,
  type Pod,
  Pods,
  type PodTemplateSpec,
  Services,
} from '@tutti/kube';
import { isPodLive, isPodReady } from '@tutti/runtime';
import { eventsOf, eventually, findCondition, type FoundCondition, type TestCluster } from '@tutti/testing';
import { type CharmCluster, CharmClusters, type CharmSpec } from '../../src/apis/charm/kind.ts';

export const namesOf = (pods: readonly Pod[]): string[] => pods.map(({ metadata }) => metadata.name).sort();

export const uidsOf = (objects: readonly KubeObject[]): string[] =>
  objects.map(({ metadata }) => metadata.uid).sort();

export const hasImage = (image: string) => (pod: Pod) => pod.spec.containers[0]?.image === image;

export function templateOf(name: string, container: Partial<Container> = {}): PodTemplateSpec {
  return { spec: { containers: [{ name, image: 'dask:1', ...container }] } };
}

export function specOf(replicas: number, workers: Partial<CharmSpec['workers']> = {}): CharmSpec {
  return {
    scheduler: { template: templateOf('scheduler') },
    workers: { replicas, template: templateOf('worker'), ...workers },
  };
}

/** One Cluster under test, as its user sees it. */
export class Subject {
  readonly childKey: ObjectKey;

  constructor(
    private readonly cluster: TestCluster,
    readonly key: { namespace: string; name: string },
  ) {
    this.childKey = { namespace: key.namespace, name: `${key.name}-scheduler` };
  }

  static async inNewNamespace(cluster: TestCluster, name = 'calc'): Promise<Subject> {
    return new Subject(cluster, { namespace: await cluster.createNamespace(), name });
  }

  readonly isWorker = (pod: Pod): boolean => this.hasRole(pod, 'worker');
  readonly isScheduler = (pod: Pod): boolean => this.hasRole(pod, 'scheduler');

  create(spec: CharmSpec): Promise<CharmCluster> {
    return this.cluster.client.create(CharmClusters, { metadata: this.key, spec });
  }

  read(): Promise<CharmCluster> {
    return this.cluster.client.get(CharmClusters, this.key);
  }

  async edit(spec: object): Promise<void> {
    await this.cluster.client.patch(CharmClusters, this.key, { spec });
  }

  async scale(replicas: number): Promise<void> {
    await this.cluster.client.setScale(CharmClusters, this.key, replicas);
  }

  service() {
    return this.cluster.client.get(Services, this.childKey);
  }

  deployment() {
    return this.cluster.client.get(Deployments, this.childKey);
  }

  /** In any state. */
  async workers(): Promise<Pod[]> {
    return (await this.pods()).filter(this.isWorker);
  }

  async liveWorkers(): Promise<Pod[]> {
    return (await this.workers()).filter(isPodLive);
  }

  async schedulers(): Promise<Pod[]> {
    return (await this.pods()).filter(this.isScheduler);
  }

  async retiring(): Promise<string[]> {
    return (await this.read()).status?.workers?.retiring?.map(({ id }) => id) ?? [];
  }

  /** Waits until a condition has this reason for the present generation. */
  reaches(reason: string, type = 'Ready'): Promise<FoundCondition> {
    return eventually(async () => {
      const object = await this.read();
      const condition = findCondition(object, type);
      expect(condition).toMatchObject({ reason, observedGeneration: object.metadata.generation });
      return condition!;
    });
  }

  /** Waits until it is Ready with exactly these many worker pods and none retiring, and returns them. */
  settles(count: number): Promise<Pod[]> {
    return eventually(async () => {
      const object = await this.read();
      const { generation } = object.metadata;
      expect(findCondition(object, 'Ready')).toMatchObject({
        status: 'True',
        observedGeneration: generation,
      });
      expect(object.status?.workers).toMatchObject({ count, ready: count, updated: count });
      expect(object.status?.workers?.retiring).toBeUndefined();
      const pods = await this.workers();
      // The status may be older than the pods, so it does not vouch for a replacement among them.
      expect(pods.map(isPodReady)).toEqual(Array(count).fill(true));
      return pods;
    });
  }

  /** Each as `Type Reason`. */
  async events(): Promise<string[]> {
    return (await eventsOf(this.cluster.client, await this.read())).map(
      ({ type, reason }) => `${type} ${reason}`,
    );
  }

  async hasEvent(event: string): Promise<void> {
    await eventually(async () => expect(await this.events()).toContain(event));
  }

  private pods(): Promise<Pod[]> {
    return this.cluster.client.list(Pods, { namespace: this.key.namespace });
  }

  private hasRole({ metadata: { namespace, labels } }: Pod, role: string): boolean {
    return (
      namespace === this.key.namespace &&
      labels?.['dask.charmtx.com/cluster'] === this.key.name &&
      labels['dask.charmtx.com/role'] === role
    );
  }
}

/** A promise that a test resolves by hand. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}
