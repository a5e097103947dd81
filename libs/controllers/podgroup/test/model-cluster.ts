import { keyOf, type Labels, type Namespace, type Node, type Pod, type PodSpec } from '@tutti/kube';
import { ClusterCache } from '../src/cluster/cache.ts';
import { HOSTNAME } from '../src/cluster/nodes.ts';
import { NAMESPACES, NODES, PODS } from '../src/cluster/tallies.ts';
import type { ClusterView } from '../src/cluster/view.ts';

export { HOSTNAME };

export function modelNode(
  name: string,
  allocatable: Record<string, string | number>,
  labels: Labels = {},
  spec: Node['spec'] = {},
): Node {
  return {
    metadata: { name, uid: name, labels: { [HOSTNAME]: name, ...labels } },
    spec,
    status: { allocatable: { pods: '110', ...allocatable } },
  } as unknown as Node;
}

/** Its uid is its name. */
export function modelPod(
  name: string,
  requests: Record<string, string | number>,
  spec: Partial<PodSpec> = {},
  metadata: Partial<Pod['metadata']> = {},
  status: Pod['status'] = {},
): Pod {
  return {
    metadata: { namespace: 'default', name, uid: name, ...metadata },
    spec: { containers: [{ name: 'main', resources: { requests } }], ...spec },
    status,
  } as unknown as Pod;
}

/** The real cache, fed by hand in place of watches, for tests of what is pure. */
export class ModelCluster {
  private readonly pods = PODS.create();
  private readonly nodes = NODES.create();
  private readonly namespaces = NAMESPACES.create();
  readonly cache = new ClusterCache(this.pods, this.nodes, this.namespaces);

  constructor(nodes: readonly Node[] = [], pods: readonly Pod[] = []) {
    for (const node of nodes) this.putNode(node);
    for (const pod of pods) this.putPod(pod);
  }

  view(): ClusterView {
    return this.cache.view();
  }

  putNode(node: Node): void {
    this.nodes.put(node.metadata.name, node);
  }

  removeNode(name: string): void {
    this.nodes.put(name, undefined);
  }

  putPod(pod: Pod): void {
    this.pods.put(keyOf(pod.metadata), pod);
  }

  removePod(pod: Pod): void {
    this.pods.put(keyOf(pod.metadata), undefined);
  }

  putNamespace(name: string, labels: Labels): void {
    this.namespaces.put(name, { metadata: { name, labels } } as Namespace);
  }
}
