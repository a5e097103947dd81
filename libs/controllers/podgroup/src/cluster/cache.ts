import { tallyOf } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { LayeredView } from './layered-view.ts';
import type { AllocatableNode } from './nodes.ts';
import type { PendingPod } from './occupant.ts';
import { addTo, type ResourceList } from './resources.ts';
import { NAMESPACES, type NamespaceTally, NODES, type NodeTally, PODS, type PodTally } from './tallies.ts';
import type { ClusterChange, ClusterView, Occupant } from './view.ts';

export type PendingListener = (before: PendingPod | undefined, after: PendingPod | undefined) => void;

/** The nodes, and the pods of every namespace. It needs `CLUSTER_WATCHES`. */
@injectable()
export class ClusterCache {
  private readonly listeners = new Set<(change: ClusterChange) => void>();
  private readonly pendingListeners = new Set<PendingListener>();
  private readonly free = new Map<string, ResourceList>();
  // The planner remembers its work by the identity of these two, so each is replaced when it changes.
  private current?: ClusterView;
  private currentNodes?: ReadonlyMap<string, AllocatableNode>;

  constructor(
    @inject(tallyOf(PODS)) private readonly pods: PodTally,
    @inject(tallyOf(NODES)) private readonly nodes: NodeTally,
    @inject(tallyOf(NAMESPACES)) private readonly namespaces: NamespaceTally,
  ) {
    pods.onChange = (before, after) => {
      for (const occupant of [before, after]) if (occupant) this.free.delete(occupant.node);
      this.announce({ of: 'occupant', before, after });
    };
    nodes.onChange = (before, after) => {
      for (const node of [before, after]) if (node) this.free.delete(node.name);
      this.currentNodes = undefined;
      this.announce({ of: 'node', before, after });
    };
    namespaces.onChange = () => this.announce({ of: 'namespace' });
    pods.pending.onChange = (before, after) => {
      for (const listener of this.pendingListeners) listener(before, after);
    };
  }

  /** The same object until something changes. */
  view(): ClusterView {
    return (this.current ??= new LayeredView({
      nodes: (this.currentNodes ??= new Map(this.nodes.byKey)),
      occupants: this.pods.occupants,
      freeOn: (node) => this.freeOn(node),
      labelsOfNamespace: (namespace) => this.namespaces.byKey.get(namespace) ?? {},
    }));
  }

  /** By `namespace/name`. */
  occupant(key: string): Occupant | undefined {
    return this.pods.occupants.occupant(key);
  }

  occupantsOfGroup(groupId: string): Occupant[] {
    return [...this.pods.occupants.occupantsOfGroup(groupId)];
  }

  /** The pods that wait for the scheduler, by `namespace/name`. */
  pendingPods(): ReadonlyMap<string, PendingPod> {
    return this.pods.pending.byKey;
  }

  /** The view already shows the change when the listener is called. */
  subscribe(listener: (change: ClusterChange) => void): void {
    this.listeners.add(listener);
  }

  subscribeToPending(listener: PendingListener): void {
    this.pendingListeners.add(listener);
  }

  private announce(change: ClusterChange): void {
    this.current = undefined;
    for (const listener of this.listeners) listener(change);
  }

  private freeOn(name: string): ResourceList {
    const known = this.free.get(name);
    if (known) return known;
    const node = this.nodes.byKey.get(name);
    if (!node) return {};
    const free = { ...node.allocatable };
    for (const { requests } of this.pods.occupants.occupantsOf(name)) addTo(free, requests, -1);
    this.free.set(name, free);
    return free;
  }
}
