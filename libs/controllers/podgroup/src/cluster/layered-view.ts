import type { Labels } from '@tutti/kube';
import type { AffinityTerm } from './affinity-term.ts';
import type { AllocatableNode } from './nodes.ts';
import { OccupantIndex } from './occupant-index.ts';
import { occupantOn } from './occupant.ts';
import { addTo, type ResourceList } from './resources.ts';
import type { Booking, ClusterView, CutPart, Occupant, OccupantLookup } from './view.ts';

/** The cluster as it is. */
export interface Ground {
  nodes: ReadonlyMap<string, AllocatableNode>;
  occupants: OccupantLookup;
  freeOn(node: string): ResourceList;
  labelsOfNamespace(namespace: string): Labels;
}

/** By key, what takes the place of an occupant. */
type Changes = ReadonlyMap<string, Occupant | undefined>;

/** The cluster with some occupants changed. A layer holds only how it differs from the one below. */
export class LayeredView implements ClusterView {
  readonly nodes: ReadonlyMap<string, AllocatableNode>;
  private readonly lower: OccupantLookup;
  private readonly added = new OccupantIndex();
  private readonly free = new Map<string, Record<string, number>>();

  constructor(
    private readonly ground: Ground,
    private readonly below?: LayeredView,
    private readonly changes: Changes = new Map(),
  ) {
    this.nodes = ground.nodes;
    this.lower = below ?? ground.occupants;
    for (const [key, after] of changes) {
      this.added.set(key, after);
      this.count(this.lower.occupant(key), 1);
      this.count(after, -1);
    }
  }

  freeOn(node: string): ResourceList {
    return this.free.get(node) ?? (this.below ?? this.ground).freeOn(node);
  }

  labelsOfNamespace(namespace: string): Labels {
    return this.ground.labelsOfNamespace(namespace);
  }

  occupant(key: string): Occupant | undefined {
    return this.changes.has(key) ? this.changes.get(key) : this.lower.occupant(key);
  }

  occupants(): Iterable<Occupant> {
    return this.find((lookup) => lookup.occupants());
  }

  occupantsOf(node: string): Iterable<Occupant> {
    if (!this.free.has(node)) return this.lower.occupantsOf(node);
    return this.find((lookup) => lookup.occupantsOf(node));
  }

  occupantsIn(namespace: string): Iterable<Occupant> {
    return this.find((lookup) => lookup.occupantsIn(namespace));
  }

  occupantsLabelled(key: string, value: string): Iterable<Occupant> {
    return this.find((lookup) => lookup.occupantsLabelled(key, value));
  }

  occupantsWithTerm(term: AffinityTerm): Iterable<Occupant> {
    return this.find((lookup) => lookup.occupantsWithTerm(term));
  }

  occupantsWithCut(part: CutPart): Iterable<Occupant> {
    return this.find((lookup) => lookup.occupantsWithCut(part));
  }

  antiAffinityTerms(labels: Labels): Iterable<AffinityTerm> {
    return [...this.lower.antiAffinityTerms(labels), ...this.added.antiAffinityTerms(labels)];
  }

  withoutAll(isGone: (occupant: Occupant) => boolean): ClusterView {
    return this.without([...this.occupants()].filter(isGone));
  }

  without(occupants: Iterable<Occupant>): ClusterView {
    return this.changed(new Map(Array.from(occupants, ({ key }) => [key, undefined])));
  }

  with(bookings: Iterable<Booking>): ClusterView {
    return this.withOccupants(Array.from(bookings, ({ pod, node }) => occupantOn(pod, node, 'nominated')));
  }

  withOccupants(occupants: readonly Occupant[]): ClusterView {
    return this.changed(new Map(occupants.map((occupant) => [occupant.key, occupant])));
  }

  /** Layers of like size are merged, so that a long chain of small changes stays shallow. */
  private changed(changes: Changes): LayeredView {
    if (changes.size === 0) return this;
    return this.below && this.changes.size <= 2 * changes.size
      ? this.below.changed(new Map([...this.changes, ...changes]))
      : new LayeredView(this.ground, this, changes);
  }

  private find(query: (lookup: OccupantLookup) => Iterable<Occupant>): Iterable<Occupant> {
    if (this.changes.size === 0) return query(this.lower);
    return [...query(this.lower)].filter(({ key }) => !this.changes.has(key)).concat([...query(this.added)]);
  }

  private count(occupant: Occupant | undefined, times: number): void {
    if (!occupant) return;
    const free = this.free.get(occupant.node) ?? { ...this.freeOn(occupant.node) };
    addTo(free, occupant.requests, times);
    this.free.set(occupant.node, free);
  }
}
