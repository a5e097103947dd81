import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import type { ClusterView } from '../cluster/view.ts';
import { follow, nodesOf, nominationOf } from './assignment.ts';
import type { ClaimFilter } from './claim-filter.ts';
import { Easing } from './easing.ts';
import { explain } from './explain.ts';
import { checkMinResources } from './min-resources.ts';
import { narrowingTo, type PlacementProblem, problemOf } from './problem.ts';
import type { Placement, PlacementRequest, Shortfall } from './request.ts';
import { type Found, greedy, newBudget, search } from './search.ts';
import { isTooVaried, type Sites, sitesOf } from './sites.ts';
import { domainOf, type FoundInDomain, largestDomainsFirst, searchOneDomain } from './topology.ts';
import { Trial } from './trial.ts';
import { unjudgedOf } from './unjudged.ts';

const STILL_SEARCHING = '; too many arrangements to try at once, so the search goes on';

const TOO_VARIED: Shortfall = {
  fits: false,
  placed: 0,
  message:
    'its members have too many different selectors, tolerations and requests to be planned: make them more alike, or split the group',
  resources: [],
  lacksNodes: false,
  isCutShort: false,
  isEasedBy: (change) => change.of === 'node' && change.after === undefined,
};

/** A node for each member that the scheduler would accept, or why there is none. The same input gives the same plan. */
export function plan(
  request: PlacementRequest,
  cluster: ClusterView,
  filters: readonly ClaimFilter[],
): Placement | Shortfall {
  const problem = problemOf(request, cluster, filters);
  if (isTooVaried(problem.shapes, cluster.nodes)) return TOO_VARIED;
  let known: Sites | undefined;
  const sites = (): Sites => (known ??= sitesOf(problem.shapes, problem.cluster));

  const kept = keepNominations(problem, sites);
  const keptPlacement = kept && placementOf(problem, kept);
  if (keptPlacement?.nodes.size === request.members.length) return keptPlacement;
  const found = searchAfresh(problem, sites());
  const placement = placementOf(problem, found);
  if (keptPlacement && keptPlacement.nodes.size >= (placement?.nodes.size ?? 0)) return keptPlacement;
  if (placement) return placement;
  const shortfall = shortfallOf(problem, sites(), found);
  // A retry that fails leaves the message as it was.
  if (!shortfall.isCutShort || !request.retry) return shortfall;
  return placementOf(problem, searchAfresh(problem, sites(), request.retry)) ?? shortfall;
}

/** The nominations that are still good, and nodes for the other members around them. */
function keepNominations(
  problem: PlacementProblem,
  sites: () => Sites,
): (Found & { domain?: string }) | undefined {
  const { members, topology } = problem.request;
  const nominations = new Map<string, string>();
  for (const pod of problem.shapes.flatMap(({ pods }) => pods)) {
    const node = nominationOf(pod);
    if (node) nominations.set(pod.metadata.uid, node);
  }
  if (nominations.size === 0) return undefined;
  const kept = follow(problem, nominations);
  if (kept.moves.length === 0) return undefined;
  if (kept.moves.length === members.length) return kept;
  // Even a preferred domain is not left for the sake of a nomination: a fresh search may find another that holds all.
  const within =
    topology && kept.domain !== undefined ? domainOf(sites(), topology.key, kept.domain).sites : sites();
  return { ...kept, moves: greedy(kept.trial, within, { start: kept.moves }) };
}

function searchAfresh(problem: PlacementProblem, sites: Sites, retry = 0): FoundInDomain {
  const { request, cluster, shapes } = problem;
  const { topology, required, members } = request;
  const budget = newBudget(retry);
  if (topology?.required) return searchOneDomain(problem, sites, topology.key, required, budget);

  const inOne = topology && searchOneDomain(problem, sites, topology.key, required, newBudget(retry));
  if (inOne?.moves.length === members.length) return inOne;
  const tierOf = topology && largestDomainsFirst(problem, sites, topology.key);
  const found = search(new Trial(shapes, cluster), sites, { required, budget, tierOf });
  const isAsGood = inOne && inOne.moves.length >= Math.max(found.moves.length, required);
  return isAsGood ? inOne : { ...found, shortOfMin: [] };
}

function placementOf(
  problem: PlacementProblem,
  { moves, domain }: Found & { domain?: string },
): Placement | undefined {
  if (moves.length < problem.request.required) return undefined;
  const { short, unjudged } = checkMinResources(problem, narrowingTo(problem.request, domain));
  if (short.length > 0) return undefined;
  const nodes = nodesOf(moves);
  return { fits: true, nodes, unjudged: [...unjudgedOf(problem, nodes), ...unjudged] };
}

function shortfallOf(problem: PlacementProblem, sites: Sites, found: FoundInDomain): Shortfall {
  const { request } = problem;
  const { bound, required, topology } = request;
  const placed = found.moves.length;
  const shortOfMin =
    placed >= required
      ? checkMinResources(problem, narrowingTo(request, found.domain)).short
      : found.shortOfMin;
  const easing = new Easing(
    problem,
    sites,
    placed >= required && !topology?.required ? [] : found.short,
    shortOfMin,
  );
  const isCutShort = found.isCutShort === true && placed < required && problem.shapes.length > 1;
  const base = { fits: false, placed, isCutShort, isEasedBy: easing.isEasedBy.bind(easing) } as const;

  const key = topology?.required ? topology.key : undefined;
  const where = key === undefined ? '' : ` within one ${key}`;
  if (shortOfMin.length > 0 && (placed >= required || found.domain === undefined)) {
    const message = `no room for minResources${where}: not enough ${shortOfMin.join(', ')}`;
    return { ...base, message, resources: shortOfMin, lacksNodes: true };
  }
  const isInScope = (node: AllocatableNode): boolean => {
    const value = key === undefined ? undefined : labelOf(node, key);
    return key === undefined || (value !== undefined && value === (found.domain ?? value));
  };
  const { cause, resources, lacksNodes } = explain(found, required, isInScope);
  const isUnlabelled = key !== undefined && ![...problem.cluster.nodes.values()].some(isInScope);
  const why = isUnlabelled ? `no node has the label ${key}` : cause;
  const message = `room for ${bound.length + placed} of ${bound.length + required}${where}: ${why}${isCutShort ? STILL_SEARCHING : ''}`;
  return { ...base, message, resources, lacksNodes };
}
