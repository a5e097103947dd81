import type { Pod } from '@tutti/kube';
import type { ClusterView } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import type { Placement, PlacementRequest, Shortfall } from '../placement/request.ts';
import { proposeVictims } from './node-by-node.ts';
import { preemptingPriorityOf } from './priority.ts';
import { type Hearing, inReprieveOrder, reprieve, shortestTail, type Suffices } from './reprieve.ts';
import { roomBound } from './room-bound.ts';
import {
  brokenGangs,
  chargesOf,
  compareCosts,
  costOf,
  restOfGangs,
  type Target,
  violatorsAmong,
} from './target.ts';

/** The planner. */
export type Place = (request: PlacementRequest, view: ClusterView) => Placement | Shortfall;

export interface Search {
  place: Place;
  view: ClusterView;
  targets: readonly Target[];
}

export function without(view: ClusterView, targets: Iterable<Target>): ClusterView {
  return view.without(Array.from(targets, ({ occupant }) => occupant));
}

/** Victims that make room for the whole gang, each of them for a member that may preempt it. */
export function selectVictims(request: PlacementRequest, search: Search): Target[] | undefined {
  const tiers = [...groupBy(request.members, (member) => preemptingPriorityOf([member]))]
    .sort(([a], [b]) => b - a)
    .map(([, members]) => members);
  const victims =
    strongestFirst(request, tiers, search) ??
    (tiers.length > 1 ? weakestFirst(request, tiers.toReversed(), search) : undefined);
  if (!victims) return undefined;
  // A later victim, or the rest of its gang, may have made an earlier one needless.
  const broken = brokenGangs(victims);
  const bound = roomBound(request, search.view);
  // It does not hold where devices serve a resource that no node lists.
  const isBoundSound = bound([...victims]);
  return reprieve(
    inReprieveOrder([...victims], new Set(), (gang) => broken.has(gang)),
    {
      request,
      view: search.view,
      placeWithout: (rest) => search.place(request, without(search.view, rest)),
      maySuffice: isBoundSound ? bound : undefined,
    },
  );
}

/** In the scheduler's order. Weaker members may use the room that stronger ones leave over. */
function strongestFirst(request: PlacementRequest, tiers: Pod[][], search: Search): Set<Target> | undefined {
  const taken = new Set<Target>();
  for (const [index, tier] of tiers.entries()) {
    const members = tiers.slice(0, index + 1).flat();
    const isLast = index === tiers.length - 1;
    const part = isLast ? request : { ...request, members, minResources: {} };
    const placement = makeRoom(part, preemptingPriorityOf(tier), search, taken, isLast);
    if (isLast && !placement) return undefined;
  }
  return taken;
}

/** Leaves the free room to the members that cannot preempt, for when the stronger ones would take it from them. */
function weakestFirst(request: PlacementRequest, tiers: Pod[][], search: Search): Set<Target> | undefined {
  const taken = new Set<Target>();
  let { view } = search;
  let { bound, required } = request;
  for (const members of tiers) {
    const part = { ...request, members, bound, required, minResources: {} };
    const placement = makeRoom(part, preemptingPriorityOf(members), { ...search, view }, taken, false);
    const bookings = members.flatMap((pod) => {
      const node = placement?.nodes.get(pod.metadata.uid);
      return node ? { pod, node } : [];
    });
    view = view.with(bookings);
    bound = [
      ...bound,
      ...bookings.map(({ pod, node }) => ({ ...pod, spec: { ...pod.spec, nodeName: node } })),
    ];
    required -= bookings.length;
    if (required <= 0) break;
  }
  return search.place(request, without(search.view, taken)).fits ? taken : undefined;
}

/** Adds victims below `priority` to `taken`: for all that are required, or else for as many members as can fit. */
function makeRoom(
  wanted: PlacementRequest,
  priority: number,
  { place, view: base, targets }: Search,
  taken: Set<Target>,
  needsAll: boolean,
): Placement | undefined {
  const view = without(base, taken);
  const eligible = targets.filter((target) => target.priority < priority && !taken.has(target));
  let request = { ...wanted, required: Math.min(wanted.required, wanted.members.length) };
  let utmost = place(request, without(view, eligible));
  if (!utmost.fits && !needsAll && utmost.placed > 0) {
    request = { ...request, required: utmost.placed };
    utmost = place(request, without(view, eligible));
  }
  if (!utmost.fits) return undefined;

  const placeWithout = (victims: readonly Target[]): Placement | Shortfall =>
    place(request, without(view, victims));
  const victims = placeWithout([]).fits
    ? []
    : (cheapest(proposeVictims(request, view, eligible, taken), taken).find(
        (each) => placeWithout(each).fits,
      ) ?? leastImportant(eligible, taken, { request, view, placeWithout }));
  for (const victim of victims) taken.add(victim);
  const placement = placeWithout(victims);
  return placement.fits ? placement : undefined;
}

function cheapest(proposals: Target[][], taken: ReadonlySet<Target>): Target[][] {
  const charges = chargesOf(taken);
  return proposals
    .map((victims) => ({ victims, cost: costOf(victims, violatorsAmong(victims, charges)) }))
    .sort((a, b) => compareCosts(a.cost, b.cost))
    .map(({ victims }) => victims);
}

/** For when more than resources is in the way, such as a host port: asks the planner whom it can spare. */
function leastImportant(eligible: readonly Target[], taken: ReadonlySet<Target>, hearing: Hearing): Target[] {
  const { placeWithout } = hearing;
  const suffices: Suffices = (victims) => placeWithout(victims).fits;
  const tail = shortestTail(
    inReprieveOrder(eligible, taken, ({ spare }) => spare === 0),
    suffices,
  );
  // Pods on other nodes seldom matter, and leaving them out at once saves most of the questions.
  const placement = placeWithout(tail.flat());
  const used = new Set(placement.fits ? placement.nodes.values() : []);
  const near = tail.filter((unit) => unit.some(({ occupant }) => used.has(occupant.node)));
  const chosen = reprieve(suffices(near.flat()) ? near : tail, hearing);
  return [...chosen, ...restOfGangs(chosen, taken)];
}
