import { randomBytes } from 'node:crypto';
import { type Draft, type Pod, Pods, type PodSpec } from '@tutti/kube';
import {
  buildPod,
  eventually,
  findCondition,
  type FoundCondition,
  type NodeOptions,
  type TestCluster,
} from '@tutti/testing';
import { GATE, isGated } from '../src/admission/gate.ts';
import { CURRENT, type PodGroupApi } from '../src/apis.ts';
import type { PodGroup } from '../src/kinds.ts';

export const GPU = 'nvidia.com/gpu';

export function asking(requests: Record<string, string>): Pick<PodSpec, 'containers'> {
  // An extended resource needs a limit.
  return { containers: [{ name: 'main', image: 'example', resources: { requests, limits: requests } }] };
}

export const ONE_GPU = asking({ [GPU]: '1' });

/** A namespace with nodes of its own, so that tests can compete for room side by side. */
export class Arena {
  private constructor(
    private readonly cluster: TestCluster,
    readonly namespace: string,
  ) {}

  static async create(
    cluster: TestCluster,
    nodes: readonly Omit<NodeOptions, 'name'>[],
    namespace?: string,
  ): Promise<Arena> {
    const arena = new Arena(cluster, namespace ?? (await cluster.createNamespace()));
    for (const node of nodes) await arena.addNode(node);
    return arena;
  }

  static withGpus(cluster: TestCluster, ...gpus: number[]): Promise<Arena> {
    return Arena.create(
      cluster,
      gpus.map((count) => ({ capacity: { [GPU]: String(count) } })),
    );
  }

  async addNode(node: Omit<NodeOptions, 'name'>): Promise<string> {
    const name = `${this.namespace}-${randomBytes(3).toString('hex')}`;
    await this.cluster.nodes.add({ ...node, name, labels: { ...node.labels, arena: this.namespace } });
    return name;
  }

  group(
    name: string,
    spec: PodGroup['spec'],
    annotations?: Record<string, string>,
    api: PodGroupApi = CURRENT,
  ): Promise<PodGroup> {
    return this.cluster.client.create<PodGroup>(api.kind, {
      metadata: { namespace: this.namespace, name, annotations },
      spec,
    });
  }

  /** Gated, unless `spec` says otherwise. */
  draft(group: string | undefined, spec: Partial<PodSpec>, api: PodGroupApi = CURRENT): Draft<Pod> {
    const name = `${group ?? 'foreign'}-${randomBytes(3).toString('hex')}`;
    return buildPod(
      { namespace: this.namespace, name, labels: group ? { [api.label]: group, group } : {} },
      {
        schedulingGates: group ? [{ name: GATE }] : [],
        ...spec,
        nodeSelector: { ...spec.nodeSelector, arena: this.namespace },
      },
    );
  }

  async add(
    group: string | undefined,
    count: number,
    spec: Partial<PodSpec> = ONE_GPU,
    api?: PodGroupApi,
  ): Promise<Pod[]> {
    return Promise.all(
      Array.from({ length: count }, () => this.cluster.client.create(Pods, this.draft(group, spec, api))),
    );
  }

  async gang(name: string, minMember: number, spec: Partial<PodSpec> = ONE_GPU): Promise<void> {
    await this.group(name, { minMember });
    await this.add(name, minMember, spec);
  }

  pods(group: string): Promise<Pod[]> {
    return this.cluster.client.list(Pods, { namespace: this.namespace, labelSelector: `group=${group}` });
  }

  async census(group: string): Promise<{ gated: number; bound: number }> {
    const pods = await this.pods(group);
    return { gated: pods.filter(isGated).length, bound: pods.filter(({ spec }) => spec.nodeName).length };
  }

  async isPlaced(group: string, bound: number): Promise<void> {
    await eventually(async () => expect(await this.census(group)).toEqual({ gated: 0, bound }));
  }

  async finish(group: string): Promise<void> {
    for (const { metadata } of await this.pods(group)) await this.cluster.nodes.succeed(metadata);
  }

  read(name: string, api: PodGroupApi = CURRENT): Promise<PodGroup> {
    return this.cluster.client.get<PodGroup>(api.kind, { namespace: this.namespace, name });
  }

  /** Waits for the Admitted condition. */
  says(name: string, reason: string, message?: string | RegExp, api?: PodGroupApi): Promise<FoundCondition> {
    return eventually(async () => {
      const admitted = findCondition(await this.read(name, api), 'Admitted');
      expect(admitted?.reason).toBe(reason);
      if (message) expect(admitted?.message).toMatch(message);
      return admitted!;
    });
  }
}
