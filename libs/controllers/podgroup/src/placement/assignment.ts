// Between a node for each member, and the moves of shapes that a search deals in.
import type { Labels, Pod } from '@tutti/kube';
import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { groupBy } from './collections.ts';
import { allows, isSelected } from './node-constraints.ts';
import { boundDomainOf, narrowingTo, type PlacementProblem } from './problem.ts';
import { type Found, newBudget, search } from './search.ts';
import { blockOf, type Shape } from './shapes.ts';
import { requestsOn, type Site, siteOn } from './sites.ts';
import { type Move, Trial } from './trial.ts';

export function nominationOf({ status }: Pod): string | undefined {
  return status?.nominatedNodeName;
}

/** As many members as can have the very nodes given, by uid. It looks at no other node. */
export function follow(
  { request, cluster, shapes }: PlacementProblem,
  nodes: ReadonlyMap<string, string>,
): Found & { narrowing: Labels; domain?: string } {
  const { topology } = request;
  const [first] = [...nodes.values()].flatMap((name) => cluster.nodes.get(name) ?? []);
  const domain = boundDomainOf(request, cluster) ?? (first && topology && labelOf(first, topology.key));
  const narrowing = narrowingTo(request, domain);
  const isInDomain = (node: AllocatableNode): boolean =>
    !topology?.required || (domain !== undefined && isSelected(node, { nodeSelector: narrowing }));

  const moveOf = new Map<string, Move>();
  const sitesOf = (shape: Shape): Site[] =>
    [...groupBy(shape.pods, ({ metadata }) => nodes.get(metadata.uid))].flatMap(([name = '', pods]) => {
      const node = cluster.nodes.get(name);
      if (!node || !allows(node, shape.rules.constraints) || !isInDomain(node)) return [];
      const site = siteOn(node, cluster.freeOn(name), requestsOn(shape, node));
      site.places = Math.min(site.places, pods.length);
      for (const { metadata } of pods) moveOf.set(metadata.uid, { shape, site });
      return site;
    });
  const sites = new Map(shapes.map((shape) => [shape, blockOf(shape) === undefined ? sitesOf(shape) : []]));
  const trial = new Trial(shapes, cluster, narrowing);

  // A plan lists its members in an order that works. Nominations have lost it, so another may have to be found.
  for (const move of [...nodes.keys()].flatMap((uid) => moveOf.get(uid) ?? [])) {
    const batch = trial.batches.get(move.shape);
    if (batch && trial.canPlace(batch, move.site)) trial.place(move);
  }
  const moves = trial.rewind();
  if (moves.length === nodes.size || !trial.dependsOnOrder()) return { trial, moves, narrowing, domain };
  return { ...search(trial, sites, { required: nodes.size, budget: newBudget() }), narrowing, domain };
}

/** The node of each member by uid, in the order of the moves. Of like members, each gets its nomination if it can. */
export function nodesOf(moves: readonly Move[]): Map<string, string> {
  const podOf: (Pod | undefined)[] = [];
  for (const [{ pods }, own] of groupBy(moves.entries(), ([, { shape }]) => shape)) {
    const nominees = groupBy(pods, nominationOf);
    for (const [index, { site }] of own) podOf[index] = nominees.get(site.node.name)?.shift();
    const taken = new Set(own.map(([index]) => podOf[index]));
    const rest = pods.filter((pod) => !taken.has(pod)).reverse();
    for (const [index] of own) podOf[index] ??= rest.pop();
  }
  return new Map(moves.map(({ site }, index) => [podOf[index]?.metadata.uid ?? '', site.node.name]));
}
