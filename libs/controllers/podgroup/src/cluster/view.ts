// What the planner knows of the cluster. Nothing here reads a cache or a clock.
import type { Labels, Pod } from '@tutti/kube';
import type { PodClaims } from '../placement/claims/pod-claims.ts';
import type { AffinityTerm } from './affinity-term.ts';
import type { HostPort } from './host-ports.ts';
import type { AllocatableNode } from './nodes.ts';
import type { ResourceList } from './resources.ts';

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
  /** When a terminating one's grace period ends, in milliseconds. */
  goneBy?: number;
  hostPorts?: readonly HostPort[];
  /** The required terms only. */
  antiAffinity?: readonly AffinityTerm[];
  claims?: PodClaims;
  /** The parts that were too large to be kept whole. */
  cut?: readonly CutPart[];
}

export type CutPart = 'labels' | 'anti-affinity' | 'host ports' | 'volumes';

/** A member on the node that a plan gives it. */
export interface Booking {
  pod: Pod;
  node: string;
}

/** Finds occupants in time that grows with the answer, and not with the cluster. */
export interface OccupantLookup {
  occupant(key: string): Occupant | undefined;
  occupants(): Iterable<Occupant>;
  occupantsOf(node: string): Iterable<Occupant>;
  occupantsIn(namespace: string): Iterable<Occupant>;
  occupantsLabelled(key: string, value: string): Iterable<Occupant>;
  /** The occupants' anti-affinity terms that may select a pod with these labels. One may come twice. */
  antiAffinityTerms(labels: Labels): Iterable<AffinityTerm>;
  occupantsWithTerm(term: AffinityTerm): Iterable<Occupant>;
  occupantsWithCut(part: CutPart): Iterable<Occupant>;
}

/** The nodes and their occupants at one moment, or as they might be. Do not keep one across an `await`. */
export interface ClusterView extends OccupantLookup {
  /** The same map for as long as no node changes. */
  readonly nodes: ReadonlyMap<string, AllocatableNode>;
  labelsOfNamespace(namespace: string): Labels;
  /** Allocatable, less the occupants' requests. */
  freeOn(node: string): ResourceList;
  /** Costs a look at every occupant. */
  withoutAll(isGone: (occupant: Occupant) => boolean): ClusterView;
  /** Costs a look at these alone. */
  without(occupants: Iterable<Occupant>): ClusterView;
  /** With these pods nominated to these nodes, wherever they were before. */
  with(bookings: Iterable<Booking>): ClusterView;
  /** With these occupants, each in place of any that has its key. */
  withOccupants(occupants: readonly Occupant[]): ClusterView;
}

/** One change to what a plan rests on. No `before` means added, and no `after` removed. */
export type ClusterChange =
  | { of: 'occupant'; before?: Occupant; after?: Occupant }
  | { of: 'node'; before?: AllocatableNode; after?: AllocatableNode }
  /** A namespace's labels, a volume, a device, or a claim on either. */
  | { of: 'namespace' | 'volume' | 'device' };
