import { isDeepStrictEqual } from 'node:util';
import { type Labels, type Namespace, Namespaces, type Node, Nodes, type Pod, Pods } from '@tutti/kube';
import { tallies, type Tally, type TallyOf, type Watch } from '@tutti/runtime';
import { type AllocatableNode, allocatableNodeOf } from './nodes.ts';
import { OccupantIndex } from './occupant-index.ts';
import { Interner, occupantOf, OCCUPANT_FIELDS, type PendingPod, pendingPodOf } from './occupant.ts';
import type { Occupant } from './view.ts';

type Listener<T> = (before: T | undefined, after: T | undefined) => void;

/** Keeps a summary of each object, and tells when one changes. */
export class SummaryTally<T, Summary> implements Tally<T> {
  onChange: Listener<Summary> = () => undefined;
  readonly byKey = new Map<string, Summary>();

  constructor(private readonly summarize: (object: T) => Summary | undefined) {}

  keys(): Iterable<string> {
    return this.byKey.keys();
  }

  put(key: string, object: T | undefined): void {
    const [before, after] = [this.byKey.get(key), object && this.summarize(object)];
    if (isDeepStrictEqual(before, after)) return;
    if (after) this.byKey.set(key, after);
    else this.byKey.delete(key);
    this.onChange(before, after);
  }
}

/** The pods that take room, and those that wait for the scheduler. */
export class PodTally implements Tally<Pod> {
  onChange: Listener<Occupant> = () => undefined;
  readonly occupants = new OccupantIndex();
  readonly pending = new SummaryTally<Pod, PendingPod>(pendingPodOf);
  private readonly interner = new Interner();

  keys(): Iterable<string> {
    return new Set([...this.occupants.keys(), ...this.pending.keys()]);
  }

  put(key: string, pod: Pod | undefined): void {
    const [before, after] = [this.occupants.occupant(key), pod && occupantOf(pod, this.interner)];
    // The room comes first, so that a pod that has just been bound is never seen as neither.
    if (!isDeepStrictEqual(before, after)) {
      this.occupants.set(key, after);
      this.onChange(before, after);
    }
    this.pending.put(key, pod);
  }
}

export type NodeTally = SummaryTally<Node, AllocatableNode>;
export type NamespaceTally = SummaryTally<Namespace, Labels>;

export const PODS: TallyOf<Pod, PodTally> = {
  name: 'occupants',
  resource: Pods,
  allNamespaces: true,
  reads: OCCUPANT_FIELDS,
  create: () => new PodTally(),
};

export const NODES: TallyOf<Node, NodeTally> = {
  name: 'allocatable nodes',
  resource: Nodes,
  allNamespaces: true,
  create: () => new SummaryTally(allocatableNodeOf),
};

export const NAMESPACES: TallyOf<Namespace, NamespaceTally> = {
  name: 'namespace labels',
  resource: Namespaces,
  allNamespaces: true,
  create: () => new SummaryTally(({ metadata }: Namespace) => metadata.labels),
};

/** What `ClusterCache` needs. */
export const CLUSTER_WATCHES: readonly Watch[] = [tallies(PODS), tallies(NODES), tallies(NAMESPACES)];
