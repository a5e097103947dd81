import type { Pod } from '@tutti/kube';
import { type AffinityTerm, labelledOf, termSelects } from '../cluster/affinity-term.ts';
import type { ClusterView } from '../cluster/view.ts';
import type { ClaimLedger, ClaimNeeds } from './claim-filter.ts';
import { compareText, ensure } from './collections.ts';
import { type PodRules, termsOf } from './pod-rules.ts';
import { rulesAmong } from './sizes.ts';

/** Members that can take each other's place. Labels that no term looks at, such as an index, do not set them apart. */
export interface Shape {
  pods: [Pod, ...Pod[]];
  rules: PodRules;
  /** By id: the terms of members and occupants that select these pods. */
  selectedBy: ReadonlyMap<string, AffinityTerm>;
  claims: readonly { ledger: ClaimLedger; needs: ClaimNeeds }[];
}

/** In an order that does not depend on that of `members`. */
export function shapesOf(
  members: readonly Pod[],
  cluster: ClusterView,
  ledgers: readonly ClaimLedger[],
): Shape[] {
  const labelsOf = (namespace: string): Record<string, string> => cluster.labelsOfNamespace(namespace);
  const rulesOf = rulesAmong(members, cluster.nodes.size);
  const distinct = new Map(members.map(rulesOf).map((rules) => [rules.id, rules]));
  const ownTerms = new Map([...distinct.values()].flatMap(termsOf).map((term) => [term.id, term]));
  const shapes = new Map<string, Map<string, Shape>>();
  const result: Shape[] = [];
  for (const pod of members.toSorted((a, b) => compareText(a.metadata.name, b.metadata.name))) {
    const [rules, labelled] = [rulesOf(pod), labelledOf(pod)];
    const selectedBy = new Map<string, AffinityTerm>();
    for (const term of [...ownTerms.values(), ...cluster.antiAffinityTerms(labelled.labels)])
      if (termSelects(term, labelled, labelsOf)) selectedBy.set(term.id, term);
    const claims = ledgers.flatMap((ledger) => {
      const needs = ledger.needsOf(pod);
      return needs ? { ledger, needs } : [];
    });
    const alike = ensure(shapes, rules.id, () => new Map<string, Shape>());
    const id = [...selectedBy.keys(), ...claims.flatMap(({ needs }) => [needs.id, needs.blocked])].join('\n');
    const shape = alike.get(id);
    if (shape) shape.pods.push(pod);
    else result.push(ensure(alike, id, (): Shape => ({ pods: [pod], rules, selectedBy, claims })));
  }
  return result;
}

/** Why no node can have these pods. */
export function blockOf({ claims }: Shape): string | undefined {
  return claims.find(({ needs }) => needs.blocked !== undefined)?.needs.blocked;
}

/** Whether devices may serve its extended resources. */
export function mayBeServed({ claims }: Shape): boolean {
  return claims.some(({ ledger }) => ledger.serves !== undefined);
}

/** Whether the pods of a shape match all of these terms. */
export function matchesAll({ selectedBy }: Shape, terms: readonly AffinityTerm[]): boolean {
  return terms.length > 0 && terms.every(({ id }) => selectedBy.has(id));
}

/** Its own anti-affinity terms that keep a shape's pods apart from each other. */
export function selfRepellingTerms({ rules, selectedBy }: Shape): AffinityTerm[] {
  return rules.antiAffinity.filter(({ id }) => selectedBy.has(id));
}
