// Which nodes could give some of a scarce resource. In a full cluster those are few, however large it is.
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import type { ClusterChange, ClusterView } from '../cluster/view.ts';
import { ensure, groupBy, sumOf } from '../placement/collections.ts';

export interface Domain {
  value: string;
  nodes: readonly AllocatableNode[];
  /** How many pods they could take at the most. */
  places: number;
}

/** Of one resource: what is idle, merely promised, being left, or held by pods below a priority. */
export class Supply {
  private readonly amounts = new Map<string, number>();
  private readonly changed: Set<string>;
  private readonly domains = new Map<string, Domain[]>();

  constructor(
    readonly resource: string,
    readonly priority: number,
    view: ClusterView,
  ) {
    this.changed = new Set(view.nodes.keys());
    this.update(view);
  }

  note(change: ClusterChange): void {
    if (change.of === 'node') {
      this.changed.add((change.before ?? change.after)?.name ?? '');
      this.domains.clear();
    } else if (change.of === 'occupant')
      for (const pod of [change.before, change.after])
        if (pod && this.resource in pod.requests) this.changed.add(pod.node);
  }

  update(view: ClusterView): void {
    for (const node of this.changed) {
      let amount = view.freeOn(node)[this.resource] ?? 0;
      for (const { state, priority, requests } of view.occupantsOf(node))
        if (state !== 'bound' || priority < this.priority) amount += requests[this.resource] ?? 0;
      if (amount !== this.on(node)) this.domains.clear();
      if (amount > 0) this.amounts.set(node, amount);
      else this.amounts.delete(node);
    }
    this.changed.clear();
  }

  on(node: string): number {
    return this.amounts.get(node) ?? 0;
  }

  /** For pods that need this much, the largest first. With no label, all nodes are one domain. */
  domainsFor(amount: number, label: string | undefined, nodes: ClusterView['nodes']): readonly Domain[] {
    return ensure(this.domains, `${amount} ${label ?? ''}`, () => {
      const usable = [...this.amounts].flatMap(([name, has]) => (has >= amount && nodes.get(name)) || []);
      const placesOn = ({ name }: AllocatableNode): number => Math.floor(this.on(name) / amount);
      return [...groupBy(usable, (node) => (label === undefined ? '' : labelOf(node, label)))]
        .flatMap(([value, own]) =>
          value === undefined ? [] : { value, nodes: own, places: sumOf(own, placesOn) },
        )
        .sort((a, b) => b.places - a.places);
    });
  }
}

/** Shared by the gangs that lack the same resource and may preempt the same pods. */
export class Supplies {
  private readonly byId = new Map<string, Supply>();

  of(resource: string, priority: number, view: ClusterView): Supply {
    return ensure(this.byId, `${priority} ${resource}`, () => new Supply(resource, priority, view));
  }

  note(change: ClusterChange): void {
    for (const supply of this.byId.values()) supply.note(change);
  }

  update(view: ClusterView): void {
    for (const supply of this.byId.values()) supply.update(view);
  }

  keepOnly(used: ReadonlySet<Supply | undefined>): void {
    for (const [id, supply] of this.byId) if (!used.has(supply)) this.byId.delete(id);
  }
}
