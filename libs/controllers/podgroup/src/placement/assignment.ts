// Between a node for each member, and the moves of shapes that a search deals in.
import type { Labels, Pod } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { groupBy, sumOf } from './collections.ts';
import { allows, isSelected } from './node-constraints.ts';
import { boundDomainOf, narrowingTo, type PlacementProblem } from './problem.ts';
import { type Found, newBudget, search } from './search.ts';
import { blockOf, type Shape } from './shapes.ts';
import { requestsOn, type Site, siteOn } from './sites.ts';
import { type Move, Trial } from './trial.ts';

export type NodeOf = (pod: Pod) => string | undefined;

export const nominationOf: NodeOf = ({ status }) => status?.nominatedNodeName;

/** As many members as can have the very nodes given. It looks at no other node. */
export function follow(
  problem: PlacementProblem,
  nodeOf: NodeOf,
): Found & { narrowing: Labels; domain?: string } {
  const { request, cluster, shapes } = problem;
  const { topology } = request;
  const [first] = shapes.flatMap(({ pods }) =>
    pods.flatMap((pod) => cluster.nodes.get(nodeOf(pod) ?? '') ?? []),
  );
  const domain = boundDomainOf(request, cluster) ?? (first && topology && labelOf(first, topology.key));
  const narrowing = narrowingTo(request, domain);
  const isInDomain = (node: AllocatableNode): boolean =>
    !topology?.required || (domain !== undefined && isSelected(node, { nodeSelector: narrowing }));
  const sitesOf = (shape: Shape): Site[] =>
    [...groupBy(shape.pods, nodeOf)].flatMap(([name = '', pods]) => {
      const node = cluster.nodes.get(name);
      if (!node || !allows(node, shape.rules.constraints) || !isInDomain(node)) return [];
      const site = siteOn(node, cluster.freeOn(name), requestsOn(shape, node));
      return site.places > 0 ? { ...site, places: Math.min(site.places, pods.length) } : [];
    });
  const sites = new Map(shapes.map((shape) => [shape, blockOf(shape) === undefined ? sitesOf(shape) : []]));
  const trial = new Trial(shapes, cluster, narrowing);
  const required = sumOf(shapes, ({ pods }) => pods.filter(nodeOf).length);
  // With the nodes given, only the order is left to search for.
  const budget = trial.dependsOnOrder() ? newBudget() : { left: 0 };
  return { ...search(trial, sites, { required, budget }), narrowing, domain };
}

/** The node of each member, by uid. Among like members, each gets the node that it is nominated to if it can. */
export function nodesOf(moves: readonly Move[]): Map<string, string> {
  const nodes = new Map<string, string>();
  for (const [{ pods }, own] of groupBy(moves, ({ shape }) => shape)) {
    const nominees = groupBy(pods, nominationOf);
    const unclaimed: string[] = [];
    for (const { site } of own) {
      const pod = nominees.get(site.node.name)?.shift();
      if (pod) nodes.set(pod.metadata.uid, site.node.name);
      else unclaimed.push(site.node.name);
    }
    const rest = pods.filter(({ metadata }) => !nodes.has(metadata.uid));
    unclaimed.forEach((node, index) => rest[index] && nodes.set(rest[index].metadata.uid, node));
  }
  return nodes;
}
