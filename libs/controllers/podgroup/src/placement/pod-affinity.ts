// Required affinity and anti-affinity between pods.
import type { Pod } from '@tutti/kube';
import { labelledOf, mayReach } from '../cluster/affinity-term.ts';
import { selects } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';
import type { ClusterView } from '../cluster/view.ts';
import { ensure } from './collections.ts';
import { DomainCount, isSelected, occupantsSelectedBy } from './domain-count.ts';
import { rulesOf } from './pod-rules.ts';
import { matchesAll, type Shape } from './shapes.ts';

/** Has a count go up and down as the members of these shapes are placed and taken back. */
export type Feed = (count: DomainCount, isCounted: (shape: Shape) => boolean) => void;

/**
 * Whether a required affinity term of `pod` selects `other`. A `namespaceSelector` is taken to match, since members
 * share a namespace, and a wrong guess only puts one release after another.
 */
export function hasAffinityTo(pod: Pod, other: Pod): boolean {
  const labelled = labelledOf(other);
  return rulesOf(pod).affinity.some((term) => mayReach(term, labelled) && selects(term.selector, labelled));
}

/**
 * For each shape, the counts that must be zero where it goes: of the pods that its terms select, and of those whose
 * terms select it. A nominated pod counts, since it is about to be there, and a terminating one since it still is.
 */
export function antiAffinityOf(
  shapes: readonly Shape[],
  cluster: ClusterView,
  feed: Feed,
): Map<Shape, DomainCount[]> {
  const [selected, holders] = [new Map<string, DomainCount>(), new Map<string, DomainCount>()];
  const held = new Set(shapes.flatMap(({ rules }) => rules.antiAffinity.map(({ id }) => id)));
  const countsFor = ({ rules, selectedBy }: Shape): DomainCount[] => [
    ...rules.antiAffinity.map((term) =>
      ensure(selected, term.id, () => {
        const count = DomainCount.of(term.topologyKey, occupantsSelectedBy(term, cluster), cluster);
        feed(count, (shape) => shape.selectedBy.has(term.id));
        return count;
      }),
    ),
    ...[...selectedBy.values()].flatMap((term) => {
      const holding = ensure(holders, term.id, () => {
        const count = DomainCount.of(term.topologyKey, cluster.occupantsWithTerm(term), cluster);
        if (held.has(term.id))
          feed(count, (shape) => shape.rules.antiAffinity.some(({ id }) => id === term.id));
        return count;
      });
      return holding.total > 0 || held.has(term.id) ? holding : [];
    }),
  ];
  return new Map(shapes.map((shape) => [shape, countsFor(shape)]));
}

/** Where one shape's affinity terms hold. As for the scheduler, only a pod that matches all of them counts. */
export class Affinity {
  /** For each term, the pods that have a node or have been placed. */
  readonly counts: readonly DomainCount[];
  readonly nominated: readonly DomainCount[];
  /** The other shapes that it can follow. */
  readonly targets: readonly Shape[];
  /** The first of a set of pods with affinity to each other may go anywhere. */
  readonly mayBeFirst: boolean;

  constructor(shape: Shape, shapes: readonly Shape[], cluster: ClusterView, feed: Feed) {
    const terms = shape.rules.affinity;
    const known = terms
      .slice(0, 1)
      .flatMap((term) => occupantsSelectedBy(term, cluster))
      .filter((occupant) => terms.every((term) => isSelected(term, occupant, cluster)));
    // With nobody else to follow, a pod whose labels were cut is taken to be the one, or the gang would wait for ever.
    const matches =
      known.length > 0 || shapes.some((each) => matchesAll(each, terms))
        ? known
        : [...cluster.occupantsWithCut('labels')].filter((pod) => terms.every((term) => mayReach(term, pod)));
    const countsOf = (isNominated: boolean): DomainCount[] => {
      const occupants = matches.filter(({ state }) => (state === 'nominated') === isNominated);
      return terms.map(({ topologyKey }) => DomainCount.of(topologyKey, occupants, cluster));
    };
    [this.counts, this.nominated] = [countsOf(false), countsOf(true)];
    for (const count of this.counts) feed(count, (other) => matchesAll(other, terms));
    this.targets = shapes.filter((other) => other !== shape && matchesAll(other, terms));
    // A target with no affinity back is released earlier, so this one will not be the first.
    this.mayBeFirst =
      matchesAll(shape, terms) &&
      this.targets.every(({ rules }) => rules.affinity.some(({ id }) => shape.selectedBy.has(id)));
  }

  /** The topology key of a term that does not hold there. */
  unmetOn(node: NodeInfo): string | undefined {
    const unlabelled = this.counts.find((count) => count.domainOf(node) === undefined);
    if (unlabelled) return unlabelled.key;
    if (!this.mayBeFirst || hasAny(this.counts))
      return this.counts.find((count) => count.at(node) === 0)?.key;
    // A nominated pod meets no term, but may be bound before this one and so take away its right to be first.
    return hasAny(this.nominated) ? this.nominated.find((count) => count.at(node) === 0)?.key : undefined;
  }

  /** No pod that it could follow exists or is coming. */
  isHopeless(): boolean {
    return !this.mayBeFirst && this.targets.length === 0 && !hasAny(this.counts);
  }
}

function hasAny(counts: readonly DomainCount[]): boolean {
  return counts.some(({ total }) => total > 0);
}
