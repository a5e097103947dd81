import { type AffinityTerm, termSelects } from '../cluster/affinity-term.ts';
import { labelOf, requiredLabels } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';
import type { ClusterView, Occupant } from '../cluster/view.ts';

/** Counts pods by the value that their node has for one label. Those on a node without it do not count. */
export class DomainCount {
  total = 0;
  protected readonly counts = new Map<string, number>();

  constructor(readonly key: string) {}

  static of(key: string, occupants: Iterable<Occupant>, cluster: ClusterView): DomainCount {
    const count = new DomainCount(key);
    count.addAll(occupants, cluster);
    return count;
  }

  domainOf(node: NodeInfo): string | undefined {
    return labelOf(node, this.key);
  }

  at(node: NodeInfo): number {
    return this.total === 0 ? 0 : this.in(labelOf(node, this.key));
  }

  in(domain: string | undefined): number {
    return domain === undefined ? 0 : (this.counts.get(domain) ?? 0);
  }

  add(node: NodeInfo, pods: 1 | -1): void {
    const domain = this.domainOf(node);
    if (domain === undefined) return;
    this.counts.set(domain, this.in(domain) + pods);
    this.total += pods;
  }

  addAll(occupants: Iterable<Occupant>, { nodes }: ClusterView): void {
    for (const occupant of occupants) {
      const node = nodes.get(occupant.node);
      if (node) this.add(node, 1);
    }
  }
}

/** The occupants that a term selects, found through an index where it names a label or its namespaces. */
export function occupantsSelectedBy(term: AffinityTerm, cluster: ClusterView): Occupant[] {
  if (!term.selector) return [];
  // What `matchLabelKeys` adds comes last, and is the narrowest.
  const label = requiredLabels(term.selector).at(-1);
  const groups = label
    ? label.values.map((value) => cluster.occupantsLabelled(label.key, value))
    : term.namespaceSelector
      ? [cluster.occupants()]
      : [...new Set(term.namespaces)].map((namespace) => cluster.occupantsIn(namespace));
  return groups.flatMap((group) => [...group].filter((occupant) => isSelected(term, occupant, cluster)));
}

export function isSelected(term: AffinityTerm, occupant: Occupant, cluster: ClusterView): boolean {
  return termSelects(term, occupant, (namespace) => cluster.labelsOfNamespace(namespace));
}
