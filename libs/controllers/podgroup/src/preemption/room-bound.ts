import type { Pod } from '@tutti/kube';
import { addTo, requestsOf, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterView } from '../cluster/view.ts';
import { groupBy, sumOf } from '../placement/collections.ts';
import { allows, type Constraints, constraintsOf } from '../placement/node-constraints.ts';
import type { PlacementRequest } from '../placement/request.ts';
import type { Suffices } from './reprieve.ts';

/** Members that ask the same of a node. */
export interface Alike {
  requests: ResourceList;
  constraints: Constraints;
  count: number;
}

export function alikeAmong(members: readonly Pod[]): Alike[] {
  const all = members.map(({ spec }) => ({ requests: requestsOf(spec), constraints: constraintsOf(spec) }));
  return [...groupBy(all, (each) => JSON.stringify(each)).values()].flatMap((same) =>
    same[0] ? { ...same[0], count: same.length } : [],
  );
}

/**
 * False if the nodes' own resources are too few even with the victims gone. It looks only at the victims' nodes, so
 * that a gang with hundreds of victims does not cost a plan for each.
 */
export function roomBound({ members, required }: PlacementRequest, view: ClusterView): Suffices {
  const kinds = alikeAmong(members).map(({ requests, constraints, count }) => {
    const allowed = [...view.nodes.values()].filter((node) => allows(node, constraints));
    const places = new Map(allowed.map(({ name }) => [name, timesIn(view.freeOn(name), requests)]));
    return { requests, count, places, total: sumOf(places.values(), (each) => each) };
  });
  return (victims) => {
    const freed = [...groupBy(victims, ({ occupant }) => occupant.node)].map(([node, gone]) => {
      const free = { ...view.freeOn(node) };
      for (const { occupant } of gone) addTo(free, occupant.requests);
      return { node, free };
    });
    const most = sumOf(kinds, ({ requests, count, places, total }) => {
      const gained = sumOf(freed, ({ node, free }) => {
        const before = places.get(node);
        return before === undefined ? 0 : timesIn(free, requests) - before;
      });
      return Math.min(count, total + gained);
    });
    return most >= required;
  };
}
