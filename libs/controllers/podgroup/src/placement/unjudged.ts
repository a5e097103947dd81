// What a placement takes on trust, and so leaves to the rollback.
import { mayReach } from '../cluster/affinity-term.ts';
import type { CutPart, Occupant } from '../cluster/view.ts';
import type { PlacementProblem } from './problem.ts';

type Nodes = ReadonlyMap<string, string>;

export function unjudgedOf(problem: PlacementProblem, nodes: Nodes): string[] {
  return [...new Set([...ofClaims(problem, nodes), ...ofLargePods(problem, nodes)])].sort();
}

/** A ledger learns during the search what it cannot judge, so each member is asked about again. */
function ofClaims({ shapes }: PlacementProblem, nodes: Nodes): string[] {
  return shapes.flatMap(({ pods, claims }) =>
    claims.flatMap(({ ledger }) =>
      pods.flatMap((pod) => (nodes.has(pod.metadata.uid) ? (ledger.needsOf(pod)?.unjudged ?? []) : [])),
    ),
  );
}

/** It names no pod, since that may be another tenant's. */
function ofLargePods({ shapes, cluster }: PlacementProblem, nodes: Nodes): string[] {
  const planned = new Set(nodes.values());
  const doubt = (part: CutPart, matters: (pod: Occupant) => boolean): string[] =>
    [...cluster.occupantsWithCut(part)].some(matters) ? [`all the ${part} of a very large pod`] : [];
  const terms = shapes.flatMap(({ rules }) => [
    ...rules.affinity,
    ...rules.antiAffinity,
    ...rules.spread.map(({ term }) => term),
  ]);
  const hasPorts = shapes.some(({ rules }) => rules.hostPorts.length > 0);
  const claiming = new Set(
    shapes.flatMap(({ claims, pods }) => (claims.length > 0 ? [pods[0].metadata.namespace] : [])),
  );
  return [
    ...doubt('labels', (pod) => terms.some((term) => mayReach(term, pod))),
    // The terms that were cut may select any pod, by any label of the nodes.
    ...doubt('anti-affinity', () => true),
    ...doubt('host ports', ({ node }) => hasPorts && planned.has(node)),
    ...doubt(
      'volumes',
      ({ node, namespace }) => claiming.has(namespace) || (claiming.size > 0 && planned.has(node)),
    ),
  ];
}
