// What the planner knows of the cluster. Nothing here reads a cache or a clock.
import type { Labels, Pod } from '@tutti/kube';
import type { ResourceList } from '../capacity/resources.ts';
import type { AllocatableNode } from '../capacity/tallies.ts';

/** A pod that has room on a node, or has been promised some. It may be in any namespace. */
export interface Occupant {
  /** `namespace/name`. */
  key: string;
  uid: string;
  namespace: string;
  labels: Labels;
  node: string;
  /** A terminating pod keeps its room until it has gone. A nominated one has `status.nominatedNodeName`. */
  state: 'bound' | 'terminating' | 'nominated';
  priority: number;
  requests: ResourceList;
  /** The id of the group that its label names. */
  group?: string;
  /** The uid of its controller. */
  owner?: string;
  /** It ends by itself, as a Job's pod does and a Deployment's does not. */
  hasEnd: boolean;
  /** In milliseconds. */
  startTime: number;
}

/** A member on the node that a plan gives it. */
export interface Booking {
  pod: Pod;
  node: string;
}

/** The nodes and their occupants at one moment, or as they might be. Do not keep one across an `await`. */
export interface ClusterView {
  readonly nodes: ReadonlyMap<string, AllocatableNode>;
  occupantsOf(node: string): Iterable<Occupant>;
  /** Allocatable, less the occupants' requests. */
  freeOn(node: string): ResourceList;
  /** Costs a look at every occupant. */
  withoutAll(isGone: (occupant: Occupant) => boolean): ClusterView;
  /** Costs a look at these alone. */
  without(occupants: Iterable<Occupant>): ClusterView;
  /** With these pods nominated to these nodes, wherever they were before. */
  with(bookings: Iterable<Booking>): ClusterView;
}

/** One change to what a plan rests on. No `before` means added, and no `after` removed. */
export type ClusterChange =
  | { of: 'occupant'; before?: Occupant; after?: Occupant }
  | { of: 'node'; before?: AllocatableNode; after?: AllocatableNode }
  /** A namespace's labels, a volume, a device, or a claim on either. */
  | { of: 'namespace' | 'volume' | 'device' };
