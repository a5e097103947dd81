// Stands in for Cluster Autoscaler and Karpenter, which need a cloud. The scheduler and the API server are real.
import {
  formatTime,
  type Labels,
  type Pod,
  Pods,
  type PodSpec,
  PodTemplates,
  type Resource,
} from '@tutti/kube';
import { eventually, findCondition, RELEASE_NAMESPACE, type TestCluster } from '@tutti/testing';
import { PLACEHOLDER_LABEL } from '../src/cluster/occupant.ts';
import { requestsOf } from '../src/cluster/resources.ts';
import { type ProvisioningRequest, ProvisioningRequests } from '../src/scale-up/kinds.ts';
import { type Arena, GPU } from './arena.ts';

/** Enough of a CRD for the kind to be served, with any content. */
export function minimalCrd({ group, version, kind, plural, namespaced }: Resource): object {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  return {
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      names: { kind, plural },
      scope: namespaced ? 'Namespaced' : 'Cluster',
      versions: [{ name: version, served: true, storage: true, schema, subresources: { status: {} } }],
    },
  };
}

/** One arena's node group, whose nodes have two GPUs each. Each step is one turn of an autoscaler's loop. */
export class StandInAutoscaler {
  constructor(
    private readonly cluster: TestCluster,
    private readonly arena: Arena,
  ) {}

  async placeholders(): Promise<Pod[]> {
    const pods = await this.cluster.client.list(Pods, {
      namespace: RELEASE_NAMESPACE,
      labelSelector: PLACEHOLDER_LABEL,
    });
    return pods.filter(({ spec }) => spec.nodeSelector?.arena === this.arena.namespace);
  }

  requests(): Promise<ProvisioningRequest[]> {
    return this.cluster.client.list(ProvisioningRequests, { namespace: this.arena.namespace });
  }

  /** Waits until the scheduler has refused just this many, of a priority for which Cluster Autoscaler acts. */
  unschedulable(count: number): Promise<Pod[]> {
    return eventually(async () => {
      const pods = (await this.placeholders()).filter(({ spec }) => !spec.nodeName && spec.priority! >= -10);
      expect(pods.map((pod) => findCondition(pod, 'PodScheduled')?.reason)).toEqual(
        Array(count).fill('Unschedulable'),
      );
      return pods;
    });
  }

  async addNodesForPods(count: number, labels?: Labels): Promise<void> {
    const pods = await this.unschedulable(count);
    await this.addNodesFor(
      pods.map(({ spec }) => spec),
      labels,
    );
  }

  onlyRequest(): Promise<ProvisioningRequest> {
    return eventually(async () => {
      const requests = await this.requests();
      expect(requests).toHaveLength(1);
      return requests[0]!;
    });
  }

  async answer(request: ProvisioningRequest, ...conditions: Record<string, string>[]): Promise<void> {
    const all = [{ type: 'Accepted' }, ...conditions].map((condition) => ({
      status: 'True',
      reason: condition.type,
      message: '',
      lastTransitionTime: formatTime(new Date()),
      ...condition,
    }));
    await this.cluster.client.patch(
      ProvisioningRequests,
      request.metadata,
      { status: { conditions: all } },
      'status',
    );
  }

  /** As when no one node group can add all the nodes. It says no more, also at a group's maximum size. */
  findNoCapacity(request: ProvisioningRequest): Promise<void> {
    return this.answer(request, { type: 'Provisioned', status: 'False', reason: 'CapacityIsNotFound' });
  }

  /** Cluster Autoscaler tries each again, and adds nodes for it besides those that placeholders have taken. */
  async retryRequests(): Promise<void> {
    for (const request of await this.requests()) await this.provision(request);
  }

  async provision(request: ProvisioningRequest): Promise<void> {
    const specs: PodSpec[] = [];
    for (const { podTemplateRef, count } of request.spec.podSets) {
      const key = { namespace: this.arena.namespace, name: podTemplateRef.name };
      const { template } = await this.cluster.client.get(PodTemplates, key);
      specs.push(...Array<PodSpec>(count).fill(template!.spec!));
    }
    await this.answer(request, { type: 'Provisioned', reason: 'CapacityIsProvisioned' });
    await this.addNodesFor(specs);
  }

  /** Waits until nothing asks for nodes. */
  async isLeftAlone(servesRequests = true): Promise<void> {
    await eventually(async () => {
      expect((await this.placeholders()).map(({ metadata }) => metadata.name)).toEqual([]);
      if (servesRequests) expect(await this.requests()).toEqual([]);
      expect(await this.cluster.client.list(PodTemplates, { namespace: this.arena.namespace })).toEqual([]);
    });
  }

  private async addNodesFor(specs: readonly PodSpec[], labels?: Labels): Promise<void> {
    const gpus = specs.reduce((sum, spec) => sum + (requestsOf(spec)[GPU] ?? 0), 0);
    for (let added = 0; added < gpus; added += 2)
      await this.arena.addNode({ capacity: { [GPU]: '2' }, labels });
  }
}
