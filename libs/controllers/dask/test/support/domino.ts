import {
  type KubeObject,
  type ObjectKey,
  type Pod,
  Pods,
  type Resource,
  type StatefulSet,
  StatefulSets,
} from '@tutti/kube';
import { isPodReady } from '@tutti/runtime';
import { eventsOf, eventually, findCondition, type FoundCondition, type TestCluster } from '@tutti/testing';
import { type DominoCluster, DominoClusters } from '../../src/apis/domino/kind.ts';

export const KEYTAB = Buffer.from('the key of the realm').toString('base64');
export const RESOURCES = { requests: { cpu: '10m', memory: '10Mi' } };

/** On an image that has the HTTP API. */
export function dominoSpec(
  replicas: number,
  { worker, ...rest }: Record<string, object | string | number> = {},
): object {
  return {
    image: { repository: 'dask', tag: '1' },
    worker: { replicas, resources: RESOURCES, ...(worker as object | undefined) },
    ...rest,
  };
}

/** One DaskCluster under test, as its user sees it. */
export class DominoSubject {
  constructor(
    private readonly cluster: TestCluster,
    readonly key: { namespace: string; name: string },
  ) {}

  static async inNewNamespace(cluster: TestCluster, name = 'calc'): Promise<DominoSubject> {
    return new DominoSubject(cluster, { namespace: await cluster.createNamespace(), name });
  }

  /** One that has settled, in a new namespace. */
  static async running(
    cluster: TestCluster,
    replicas: number,
    more: Parameters<typeof dominoSpec>[1] = {},
  ): Promise<DominoSubject> {
    const subject = await DominoSubject.inNewNamespace(cluster);
    await subject.create(dominoSpec(replicas, more));
    await subject.settles(replicas);
    return subject;
  }

  create(spec: object, metadata: object = {}): Promise<DominoCluster> {
    const draft = { metadata: { ...this.key, ...metadata }, spec: spec as DominoCluster['spec'] };
    return this.cluster.client.create(DominoClusters, draft);
  }

  read(): Promise<DominoCluster> {
    return this.cluster.client.get(DominoClusters, this.key);
  }

  async edit(spec: object): Promise<void> {
    await this.cluster.client.patch(DominoClusters, this.key, { spec });
  }

  async annotate(annotations: Record<string, string | null>): Promise<void> {
    await this.cluster.client.patch(DominoClusters, this.key, { metadata: { annotations } });
  }

  async scale(replicas: number): Promise<void> {
    await this.cluster.client.setScale(DominoClusters, this.key, replicas);
  }

  childKey(suffix?: string): ObjectKey {
    return { ...this.key, name: [this.key.name, 'dask', ...(suffix ? [suffix] : [])].join('-') };
  }

  child<T extends KubeObject>(kind: Resource<T>, suffix?: string): Promise<T> {
    return this.cluster.client.get(kind, this.childKey(suffix));
  }

  set(role: 'scheduler' | 'worker'): Promise<StatefulSet> {
    return this.child(StatefulSets, role);
  }

  /** Of the objects of a kind that have the cluster's labels. */
  async names(kind: Resource): Promise<string[]> {
    return (await this.list(kind)).map(({ metadata }) => metadata.name).sort();
  }

  /** In any state. */
  async pods(role?: 'scheduler' | 'worker'): Promise<Pod[]> {
    return (await this.list(Pods)).filter(
      ({ metadata }) => !role || metadata.labels?.['app.kubernetes.io/component'] === role,
    );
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
      const observedGeneration = object.metadata.generation;
      expect(findCondition(object, 'Ready')).toMatchObject({
        status: 'True',
        message: expect.stringMatching(/^The scheduler and/),
        observedGeneration,
      });
      expect(object.status).toMatchObject({
        workerReplicas: count,
        readyWorkers: count,
        updatedWorkers: count,
      });
      expect(object.status?.retiring).toBeUndefined();
      expect((await this.set('worker')).spec?.replicas).toBe(count);
      const pods = await this.pods('worker');
      expect(pods.map(isPodReady)).toEqual(Array(count).fill(true));
      return pods;
    });
  }

  /** Each as `Type Reason`, and as often as it was recorded. */
  async events(): Promise<string[]> {
    return (await eventsOf(this.cluster.client, await this.read())).flatMap(({ type, reason, count = 1 }) =>
      Array<string>(count).fill(`${type} ${reason}`),
    );
  }

  async hasEvent(event: string): Promise<void> {
    await eventually(async () => expect(await this.events()).toContain(event));
  }

  private list<T extends KubeObject>(kind: Resource<T>): Promise<T[]> {
    const labelSelector = `app.kubernetes.io/name=dask,app.kubernetes.io/instance=${this.key.name}`;
    return this.cluster.client.list(kind, { namespace: this.key.namespace, labelSelector });
  }
}

export const hasOnly = (subject: DominoSubject, kind: Resource, names: string[]): Promise<void> =>
  eventually(async () => expect(await subject.names(kind)).toEqual(names));
