import { type ObjectKey, type Pod, Pods, type PodSpec } from '@tutti/kube';
import { buildPod, eventsOf, eventually, findCondition, type TestCluster } from '@tutti/testing';
import type { PodGroupApi } from '../src/apis.ts';
import type { PodGroup, PodGroupStatus } from '../src/kinds.ts';

/** One PodGroup in a namespace of its own, as its user handles it. */
export class Gang {
  constructor(
    private readonly cluster: TestCluster,
    private readonly api: PodGroupApi,
    readonly key: ObjectKey,
  ) {}

  static async create(cluster: TestCluster, api: PodGroupApi, minMember?: number): Promise<Gang> {
    const metadata = { namespace: await cluster.createNamespace(), name: 'gang' };
    await cluster.client.create<PodGroup>(api.kind, { metadata, spec: { minMember } });
    return new Gang(cluster, api, metadata);
  }

  read(): Promise<PodGroup> {
    return this.cluster.client.get<PodGroup>(this.api.kind, this.key);
  }

  add(name: string, spec: Partial<PodSpec> = {}, group = this.key.name): Promise<Pod> {
    const metadata = { namespace: this.key.namespace, name, labels: { [this.api.label]: group } };
    return this.cluster.client.create(Pods, buildPod(metadata, { restartPolicy: 'Never', ...spec }));
  }

  /** Writes the status as another controller or a scheduler would. */
  async patchStatus(status: PodGroupStatus): Promise<void> {
    const { kind } = this.api;
    await this.cluster.client.patch(
      kind,
      this.key,
      { status },
      kind.statusSubresource ? 'status' : undefined,
    );
  }

  reaches(status: PodGroupStatus, ready: object = {}): Promise<PodGroup> {
    return eventually(async () => {
      const group = await this.read();
      expect(group.status).toMatchObject(status);
      expect(findCondition(group, 'Ready')).toMatchObject(ready);
      return group;
    });
  }

  /** Each as `type reason`. */
  async events(): Promise<string[]> {
    const events = await eventsOf(this.cluster.client, await this.read());
    for (const { source } of events) expect(source?.component).toBe('PodGroupController');
    return events.map(({ type = '', reason = '' }) => `${type} ${reason}`);
  }

  async hasEvents(...expected: string[]): Promise<void> {
    await eventually(async () => expect(await this.events()).toEqual(expect.arrayContaining(expected)));
  }
}
