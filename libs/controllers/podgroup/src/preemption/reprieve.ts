import type { ClusterView } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import type { Placement, PlacementRequest, Shortfall } from '../placement/request.ts';
import { verify } from '../placement/verify.ts';
import { byImportance, chargesOf, type Target, type TargetGang, violatorsAmong } from './target.ts';

/** Whether the gang fits once these have gone. */
export type Suffices = (victims: readonly Target[]) => boolean;

/**
 * Targets in the order in which they are spared: those that a budget protects, then the most important. The members
 * of a gang that `goesWhole` are spared together or not at all.
 */
export function inReprieveOrder(
  targets: readonly Target[],
  taken: ReadonlySet<Target>,
  goesWhole: (gang: TargetGang) => boolean,
): Target[][] {
  const sorted = [...targets].sort(byImportance);
  // The least important get what the budgets allow.
  const violators = violatorsAmong(sorted.toReversed(), chargesOf(taken));
  const units = groupBy(sorted, (target) => (target.gang && goesWhole(target.gang) ? target.gang : target));
  const isProtected = (unit: Target[]): number => Number(unit.some((target) => violators.has(target)));
  return [...units.values()].sort((a, b) => isProtected(b) - isProtected(a));
}

/** The fewest units from the end of the list that suffice. All of them together do. */
export function shortestTail(units: readonly Target[][], suffices: Suffices): Target[][] {
  let [low, high] = [0, units.length];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (suffices(units.slice(middle).flat())) low = middle;
    else high = middle - 1;
  }
  return units.slice(low);
}

/** How many pods and nodes one reprieve may look at, since the event loop waits for it. */
const MAX_EFFORT = 100_000;
/** A plan's look at a pod or a node costs about this many of a count's. */
const PLAN_EFFORT = 4;

export interface Hearing {
  request: PlacementRequest;
  /** With the victims still in it. */
  view: ClusterView;
  placeWithout: (victims: readonly Target[]) => Placement | Shortfall;
  /** Cheaper than a plan, and false only if these cannot suffice. */
  maySuffice?: Suffices;
}

/** Spares each unit in turn if the rest still suffice, and returns the rest. It tries many at once, to ask less often. */
export function reprieve(units: readonly Target[][], hearing: Hearing): Target[] {
  const { request, view, placeWithout, maySuffice } = hearing;
  let effort = 0;
  const suffices: Suffices = (rest) => {
    effort += rest.length;
    if (maySuffice?.(rest) === false) return false;
    effort += PLAN_EFFORT * (request.members.length + view.nodes.size);
    return placeWithout(rest).fits;
  };
  const victims: Target[] = [];
  let [next, stride] = [0, 1];
  while (next < units.length) {
    if (effort > MAX_EFFORT) return reprieveInPlace(victims, units.slice(next), hearing);
    if (suffices([...victims, ...units.slice(next + stride).flat()])) {
      next += stride;
      stride *= 2;
    } else if (stride > 1) {
      stride = Math.floor(stride / 2);
    } else {
      victims.push(...(units[next] ?? []));
      next += 1;
    }
  }
  return victims;
}

/** For very many victims: no member is moved, so a unit costs a look at its own nodes, and not a plan. */
function reprieveInPlace(settled: readonly Target[], units: readonly Target[][], hearing: Hearing): Target[] {
  const { request, placeWithout } = hearing;
  const all = [...settled, ...units.flat()];
  const placement = placeWithout(all);
  if (!placement.fits) return all;
  const byNode = groupBy(request.members, ({ metadata }) => placement.nodes.get(metadata.uid));
  let view = hearing.view.without(all.map(({ occupant }) => occupant));
  const victims = [...settled];
  for (const unit of units) {
    const pods = unit.map(({ occupant }) => occupant);
    const names = [...new Set(pods.map(({ node }) => node))];
    const members = names.flatMap((node) => byNode.get(node) ?? []);
    const nodes = new Map(members.map(({ metadata: { uid } }) => [uid, placement.nodes.get(uid) ?? '']));
    const part = { members, required: members.length, bound: [], minResources: {} };
    const spared = view.withOccupants(pods);
    if (verify(part, nodes, spared, [])) view = spared;
    else victims.push(...unit);
  }
  // Claims, and rules that reach beyond a node, were not looked at.
  return placeWithout(victims).fits ? victims : all;
}
