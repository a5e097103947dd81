// Upper bounds, which show most gangs not to fit without any search.
import { labelOf } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';
import type { ResourceList } from '../cluster/resources.ts';
import type { Choices } from './backtrack.ts';
import { sumOf } from './collections.ts';
import type { Affinity } from './pod-affinity.ts';
import { selfRepellingTerms, type Shape } from './shapes.ts';
import type { Site } from './sites.ts';
import type { Spread } from './spread.ts';
import type { Batch, Trial } from './trial.ts';

/** How many pods of a shape one node could take, given room for `places` of them. */
export function mostOnNode(shape: Shape, node: NodeInfo, places: number): number {
  if (places <= 1) return places;
  const isAlone =
    shape.rules.hostPorts.length > 0 ||
    selfRepellingTerms(shape).some(({ topologyKey }) => labelOf(node, topologyKey) !== undefined);
  return isAlone ? 1 : Math.min(places, shape.pods.length);
}

/** How many of a shape's pods could be placed if the other members took no room, and helped all they can. */
export function mostOf(trial: Trial, batch: Batch, sites: readonly Site[]): number {
  const { shape, affinity, spread } = batch;
  const open = sites.filter((site) => trial.isOpen(batch, site));
  const placesBy = (key: string): Map<string | undefined, number> => placesByDomain(shape, open, key);
  const others = [...trial.batches.keys()].filter((other) => other !== shape);
  return Math.min(
    shape.pods.length,
    sumOf(open, ({ node, places }) => mostOnNode(shape, node, places)),
    ...selfRepellingTerms(shape).map(({ topologyKey }) =>
      sumOf(placesBy(topologyKey), ([domain, places]) => (domain === undefined ? places : 1)),
    ),
    ...(affinity ? mostWithAffinity(affinity, placesBy) : []),
    ...spread
      .filter((each) => shape.selectedBy.has(each.rule.term.id) && each.canBeSkewed())
      .map((each) => mostWithSpread(each, placesBy(each.key), others)),
  );
}

/** How many members could be placed together, judged by one resource at a time. */
export function mostTogether(choices: readonly Choices[]): number {
  const rooms = new Map<NodeInfo, ResourceList>();
  const kinds = choices
    .filter(({ most }) => most > 0)
    .map(({ sites, most }) => {
      for (const { node, free } of sites) rooms.set(node, free);
      // They differ from node to node where devices serve some of them.
      return { most, requests: [...new Set(sites.map(({ requests }) => requests))] };
    });
  const names = new Set(kinds.flatMap(({ requests }) => Object.keys(requests[0] ?? {})));
  let bound = sumOf(kinds, ({ most }) => most);
  for (const name of names) {
    const frees = Array.from(rooms.values(), (free) => Math.max(free[name] ?? 0, 0));
    const sizes = kinds.map(({ most, requests }) => ({
      most,
      size: requests.reduce((size, each) => Math.min(size, each[name] ?? 0), Infinity),
    }));
    bound = Math.min(bound, mostIn(frees, sizes));
  }
  return bound;
}

/** No more than if the room were one pool and the smallest went first, nor than if all were as small as those. */
function mostIn(frees: readonly number[], sizes: readonly { most: number; size: number }[]): number {
  const taking = sizes.filter(({ size }) => size > 0).sort((a, b) => a.size - b.size);
  let [pool, pooled] = [sumOf(frees, Number), 0];
  for (const { most, size } of taking) {
    const pods = Math.min(most, Math.floor(pool / size));
    [pool, pooled] = [pool - pods * size, pooled + pods];
  }
  const places = sumOf(frees, (free) => Math.floor(free / (taking[0]?.size ?? Infinity)));
  return Math.min(pooled, places) + sumOf(sizes, ({ most, size }) => (size === 0 ? most : 0));
}

export function placesByDomain(
  shape: Shape,
  sites: readonly Site[],
  key: string,
): Map<string | undefined, number> {
  const byDomain = new Map<string | undefined, number>();
  for (const { node, places } of sites) {
    const domain = labelOf(node, key);
    byDomain.set(domain, (byDomain.get(domain) ?? 0) + mostOnNode(shape, node, places));
  }
  return byDomain;
}

/** The domains that have a pod to follow, and the largest of the rest for each member that could open one. */
function mostWithAffinity(
  { counts, targets, mayBeFirst }: Affinity,
  placesBy: (key: string) => Map<string | undefined, number>,
): number[] {
  const isFirst = mayBeFirst && counts.every(({ total }) => total === 0);
  const openers = sumOf(targets, ({ pods }) => pods.length) + Number(isFirst);
  return counts.map((count) => {
    const domains = [...placesBy(count.key)].filter(([domain]) => domain !== undefined);
    const closed = domains.filter(([domain]) => count.in(domain) === 0).sort((a, b) => b[1] - a[1]);
    const open = domains.filter(([domain]) => count.in(domain) > 0);
    return sumOf([...open, ...closed.slice(0, openers)], ([, places]) => places);
  });
}

/** No domain gets further than `maxSkew` ahead of the one that can hold the least. */
function mostWithSpread(
  spread: Spread,
  places: Map<string | undefined, number>,
  others: readonly Shape[],
): number {
  const helpers = sumOf(others, ({ selectedBy, pods }) =>
    selectedBy.has(spread.rule.term.id) ? pods.length : 0,
  );
  let least = spread.domains.size < spread.rule.minDomains ? 0 : Infinity;
  for (const domain of spread.domains)
    least = Math.min(least, spread.in(domain) + (places.get(domain) ?? 0) + helpers);
  return sumOf(places, ([domain, room]) => {
    const allowed = least + spread.rule.maxSkew - spread.in(domain) - spread.nominated.in(domain);
    return Math.min(room, Math.max(allowed, 0));
  });
}
