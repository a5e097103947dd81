// What shows that a cluster has a node autoscaler. Managed clusters hide its Deployment.
import { ApiError, ConfigMaps, type KubeObject, type Node, Nodes } from '@tutti/kube';
import {
  allow,
  type Permission,
  type ReconcileContext,
  tallies,
  type Tally,
  type TallyOf,
  tallyOf,
  type Watch,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { NodePools, ProvisioningRequests } from './kinds.ts';
import { SCALE_UP } from './settings.ts';

/** Cluster Autoscaler writes it in its own namespace, whichever that is. */
const STATUS_CONFIG_MAP = 'cluster-autoscaler-status';
const LOOK_AGAIN_MS = 15_000;

const AUTOSCALER_MARK = /^(karpenter\.sh|cluster-autoscaler\.kubernetes\.io)\/|ClusterAutoscaler$/;
const CLOUD_PROVIDER = /^(aws|azure|gce|digitalocean|hcloud|ibm|linode|oci|openstack|scaleway):\/\//;

/** Knows whether any object of a kind passes a test. */
export class AnyTally<T> implements Tally<T> {
  onChange = (): void => undefined;
  isServed = false;
  private readonly passing = new Set<string>();

  constructor(private readonly passes: (object: T) => boolean) {}

  get hasAny(): boolean {
    return this.passing.size > 0;
  }

  keys(): Iterable<string> {
    return this.passing;
  }

  put(key: string, object: T | undefined): void {
    const had = this.hasAny;
    if (object && this.passes(object)) this.passing.add(key);
    else this.passing.delete(key);
    if (had !== this.hasAny) this.onChange();
  }

  setServed(served: boolean): void {
    this.isServed = served;
    this.onChange();
  }
}

export function hasAutoscalerMark({ metadata: { labels, annotations }, spec }: Node): boolean {
  const taints = (spec?.taints ?? []).map(({ key }) => key);
  return [...Object.keys({ ...labels, ...annotations }), ...taints].some((key) => AUTOSCALER_MARK.test(key));
}

const REQUEST_KIND: TallyOf<KubeObject, AnyTally<KubeObject>> = {
  name: 'the ProvisioningRequest kind',
  resource: ProvisioningRequests,
  optional: true,
  create: () => new AnyTally(() => false),
};

const NODE_POOLS: TallyOf<KubeObject, AnyTally<KubeObject>> = {
  name: "Karpenter's node pools",
  resource: NodePools,
  optional: true,
  create: () => new AnyTally(() => true),
};

const MARKED_NODES: TallyOf<Node, AnyTally<Node>> = {
  name: 'nodes that an autoscaler has marked',
  resource: Nodes,
  create: () => new AnyTally(hasAutoscalerMark),
};

const CLOUD_NODES: TallyOf<Node, AnyTally<Node>> = {
  name: 'nodes in a cloud',
  resource: Nodes,
  create: () => new AnyTally(({ spec }: Node) => CLOUD_PROVIDER.test(spec?.providerID ?? '')),
};

export const AUTOSCALER_WATCHES: readonly Watch[] = [
  tallies(REQUEST_KIND),
  tallies(NODE_POOLS),
  tallies(MARKED_NODES),
  tallies(CLOUD_NODES),
];

/** A watch would be shared with other controllers, and so could not keep to this one name. */
export const AUTOSCALER_PERMISSIONS: readonly Permission[] = [
  allow(ConfigMaps, ['list'], {
    names: [STATUS_CONFIG_MAP],
    allNamespaces: true,
    unless: { setting: SCALE_UP, is: ['provisioning-request', 'placeholders', 'off'] },
  }),
];

/** Tells what the cluster has, and wakes the gangs that lack nodes when that changes. */
@injectable()
export class Autoscalers {
  /** By group id. The first is woken to look for the ConfigMap again, on behalf of all. */
  private readonly followers = new Map<string, ReconcileContext['wake']>();
  private hasStatus = false;
  /** All wait for the same answer. One that did not would withdraw what it asked for under the last manager. */
  private look = { done: Promise.resolve(), staleAt: 0 };
  /** Cluster Autoscaler marks only idle nodes, so a placeholder that lands on one can take the last mark away. */
  private hasSeenMark = false;

  constructor(
    @inject(tallyOf(REQUEST_KIND)) private readonly requestKind: AnyTally<KubeObject>,
    @inject(tallyOf(NODE_POOLS)) private readonly nodePools: AnyTally<KubeObject>,
    @inject(tallyOf(MARKED_NODES)) private readonly markedNodes: AnyTally<Node>,
    @inject(tallyOf(CLOUD_NODES)) private readonly cloudNodes: AnyTally<Node>,
  ) {
    for (const tally of [requestKind, nodePools, markedNodes, cloudNodes])
      tally.onChange = () => this.wakeAll();
  }

  get servesRequests(): boolean {
    return this.requestKind.isServed;
  }

  /** Where an autoscaler may be at work and show no sign. */
  get isInCloud(): boolean {
    return this.cloudNodes.hasAny;
  }

  follow(id: string, wake: ReconcileContext['wake']): void {
    this.followers.set(id, wake);
  }

  unfollow(id: string): void {
    const wasFirst = this.isFirst(id);
    this.followers.delete(id);
    if (wasFirst) this.followers.values().next().value?.(LOOK_AGAIN_MS);
  }

  /** For a follower. */
  async isAnySeen(context: ReconcileContext, id: string): Promise<boolean> {
    this.hasSeenMark ||= this.markedNodes.hasAny;
    if (this.nodePools.hasAny || this.hasSeenMark) return true;
    if (this.isFirst(id)) context.wake(LOOK_AGAIN_MS);
    if (Date.now() >= this.look.staleAt)
      this.look = { done: this.lookForStatus(context), staleAt: Date.now() + LOOK_AGAIN_MS / 2 };
    await this.look.done;
    return this.hasStatus;
  }

  private async lookForStatus({ client, log }: ReconcileContext): Promise<void> {
    const had = this.hasStatus;
    try {
      const fieldSelector = `metadata.name=${STATUS_CONFIG_MAP}`;
      const found = await client.list(ConfigMaps, { fieldSelector, metadataOnly: true }, () => true);
      this.hasStatus = found.length > 0;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      log.warn({ err: error }, "Cannot look for Cluster Autoscaler's status");
    }
    if (this.hasStatus !== had) this.wakeAll();
  }

  private isFirst(id: string): boolean {
    return this.followers.keys().next().value === id;
  }

  private wakeAll(): void {
    for (const wake of this.followers.values()) wake();
  }
}
