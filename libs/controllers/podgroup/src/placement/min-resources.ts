import type { Labels } from '@tutti/kube';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { addTo, isExtended } from '../cluster/resources.ts';
import { allows } from './node-constraints.ts';
import { rulesOf } from './pod-rules.ts';
import type { PlacementProblem } from './problem.ts';
import { allNodes, nodesIn } from './sites.ts';

export interface MinResources {
  /** Those of which the members' nodes have, in sum, less free than the group still asks for. */
  short: string[];
  unjudged: string[];
}

export function checkMinResources(
  { request, cluster, ledgers }: PlacementProblem,
  narrowing: Labels,
): MinResources {
  const result: MinResources = { short: [], unjudged: [] };
  if (Object.keys(request.minResources).length === 0 || request.members.length === 0) return result;
  const wanted = { ...request.minResources };
  for (const pod of request.bound) addTo(wanted, rulesOf(pod).requests, -1);
  const constraints = new Map(
    request.members.map(rulesOf).map((each) => [each.constraintsId, each.constraints]),
  );
  const isAllowed = (node: AllocatableNode): boolean =>
    [...constraints.values()].some((each) => allows(node, each));
  const [label] = Object.entries(narrowing);
  const nodes = label ? nodesIn(cluster.nodes, ...label) : allNodes(cluster.nodes);

  for (const name of Object.keys(wanted).sort()) {
    let missing = wanted[name] ?? 0;
    for (const node of nodes) {
      if (missing <= 0) break;
      const free = cluster.freeOn(node.name)[name] ?? 0;
      if (free > 0 && isAllowed(node)) missing -= free;
    }
    if (missing <= 0) continue;
    const isServed = (node: AllocatableNode): boolean =>
      ledgers.some((ledger) => ledger.serves?.(name, node));
    if (isExtended(name) && nodes.some(isServed))
      result.unjudged.push(`minResources of ${name}, which devices serve`);
    else result.short.push(name);
  }
  return result;
}
