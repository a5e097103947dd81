import { randomBytes } from 'node:crypto';
import { type Draft, isDeleting, type Pod, Pods, type PodSpec } from '@tutti/kube';
import {
  buildPod,
  eventually,
  findCondition,
  type FoundCondition,
  type NodeOptions,
  type TestCluster,
} from '@tutti/testing';
import { GATE, isGated } from '../src/admission/gate.ts';
import { APIS, CURRENT, type PodGroupApi } from '../src/apis.ts';
import type { PodGroup } from '../src/kinds.ts';

export const GPU = 'nvidia.com/gpu';

export function asking(requests: Record<string, string>): Pick<PodSpec, 'containers'> {
  // An extended resource needs a limit.
  return { containers: [{ name: 'main', image: 'example', resources: { requests, limits: requests } }] };
}

export const ONE_GPU = asking({ [GPU]: '1' });

/** Waits until a pod that is made next arrives later than these. Arrivals are stored to the second. */
export async function afterArrivalOf(pods: readonly Pod[]): Promise<void> {
  const times = pods.map(({ metadata }) => Date.parse(metadata.creationTimestamp));
  await eventually(() => expect(Date.now()).toBeGreaterThan(Math.max(...times) + 1000));
}

/** Waits until every group counts each member that has a node as running or ended. A pod starts after its binding. */
export async function boundMembersAreCounted({ client }: TestCluster): Promise<void> {
  await eventually(async () => {
    const bound = (await client.list(Pods)).filter((pod) => pod.spec.nodeName && !isDeleting(pod));
    for (const { kind, label } of APIS)
      for (const {
        metadata: { namespace, name },
        status,
      } of await client.list<PodGroup>(kind)) {
        const members = bound.filter(
          ({ metadata }) => metadata.namespace === namespace && metadata.labels?.[label] === name,
        );
        const { running = 0, succeeded = 0, failed = 0 } = status ?? {};
        expect([namespace, name, running + succeeded + failed]).toEqual([namespace, name, members.length]);
      }
  });
}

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

  /** Waits until one of two gangs is placed and the other held. Of two that arrive within a second, either may be first. */
  onePlacedOf(a: string, b: string, size: number): Promise<[placed: string, held: string]> {
    return eventually(async () => {
      const counts = [await this.census(a), await this.census(b)];
      expect(counts).toContainEqual({ gated: 0, bound: size });
      expect(counts).toContainEqual({ gated: size, bound: 0 });
      return counts[0]?.bound ? [a, b] : [b, a];
    });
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
