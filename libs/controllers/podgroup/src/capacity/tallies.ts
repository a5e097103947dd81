import { isDeepStrictEqual } from 'node:util';
import { type Node, Nodes, type Pod, Pods } from '@tutti/kube';
import { isPodFinished, type Tally, type TallyOf } from '@tutti/runtime';
import { APIS } from '../apis.ts';
import { type AllocatableNode, nodeInfoOf } from '../cluster/nodes.ts';
import { addTo, type ResourceList, resourcesOf, requestsOf } from './resources.ts';

/** The pods on one node that ask for the same, which therefore cost one map entry each. */
interface Share {
  id: string;
  node: string;
  inGang: boolean;
  requests: ResourceList;
  pods: number;
}

export interface Usage {
  gangs: Record<string, number>;
  others: Record<string, number>;
}

/** What the bound pods use of each node. It keeps no pod. */
export class UsageTally implements Tally<Pod> {
  onChange = (): void => undefined;
  private readonly byPod = new Map<string, Share>();
  private readonly shares = new Map<string, Share>();
  private readonly byNode = new Map<string, Usage>();

  of(node: string): Usage | undefined {
    return this.byNode.get(node);
  }

  keys(): Iterable<string> {
    return this.byPod.keys();
  }

  /** A pod that is being deleted keeps its room until it has gone. */
  put(key: string, pod: Pod | undefined): void {
    const [before, after] = [this.byPod.get(key), pod && this.shareOf(pod)];
    if (before === after) return;
    if (after) this.byPod.set(key, after);
    else this.byPod.delete(key);
    if (after) this.count(after, 1);
    if (before) this.count(before, -1);
    this.onChange();
  }

  private shareOf(pod: Pod): Share | undefined {
    const node = pod.spec.nodeName;
    if (!node || isPodFinished(pod)) return undefined;
    const inGang = APIS.some(({ label }) => pod.metadata.labels?.[label]);
    const requests = requestsOf(pod.spec);
    const id = JSON.stringify([node, inGang, requests]);
    return this.shares.get(id) ?? { id, node, inGang, requests, pods: 0 };
  }

  private count(share: Share, pods: 1 | -1): void {
    share.pods += pods;
    if (share.pods > 0) this.shares.set(share.id, share);
    else this.shares.delete(share.id);
    const usage = this.byNode.get(share.node) ?? { gangs: {}, others: {} };
    addTo(share.inGang ? usage.gangs : usage.others, share.requests, pods);
    if (usage.gangs.pods || usage.others.pods) this.byNode.set(share.node, usage);
    else this.byNode.delete(share.node);
  }
}

export type { AllocatableNode };

/** What each node has allocatable. It keeps no Node, whose list of images alone is far larger. */
export class NodeTally implements Tally<Node> {
  onChange = (): void => undefined;
  readonly byName = new Map<string, AllocatableNode>();

  keys(): Iterable<string> {
    return this.byName.keys();
  }

  put(key: string, node: Node | undefined): void {
    const info = node && { ...nodeInfoOf(node), allocatable: resourcesOf(node.status?.allocatable) };
    if (isDeepStrictEqual(info, this.byName.get(key))) return;
    if (info) this.byName.set(key, info);
    else this.byName.delete(key);
    this.onChange();
  }
}

export const USAGE: TallyOf<Pod, UsageTally> = {
  name: 'usage',
  resource: Pods,
  allNamespaces: true,
  create: () => new UsageTally(),
};
export const NODES: TallyOf<Node, NodeTally> = {
  name: 'nodes',
  resource: Nodes,
  create: () => new NodeTally(),
};
