// Places a gang within one value of a node label, or within as few as it can.
import { labelOf } from '../cluster/labels.ts';
import { type Budget, withShare } from './backtrack.ts';
import { mostOnNode } from './bound.ts';
import { compareText, groupBy, Memo, sumOf } from './collections.ts';
import { checkMinResources } from './min-resources.ts';
import type { Tiers } from './picker.ts';
import { boundDomainOf, narrowingTo, type PlacementProblem } from './problem.ts';
import { type Found, search } from './search.ts';
import type { Site, Sites } from './sites.ts';
import { Trial } from './trial.ts';
import { nodePenalty } from './wishes.ts';

interface Domain {
  value: string;
  sites: Sites;
  /** An upper bound on how many members fit. */
  most: number;
  /** How many times over it could hold the shape that it has the least room for. */
  roominess: number;
}

export interface FoundInDomain extends Found {
  domain?: string;
  /** The `minResources` that kept the gang out of some domain. */
  shortOfMin: readonly string[];
}

const siteGroups = new Memo<readonly Site[], ReadonlyMap<string | undefined, readonly Site[]>>();

/** The tightest domain that holds every member, or else the one that holds the most. */
export function searchOneDomain(
  problem: PlacementProblem,
  sites: Sites,
  key: string,
  required: number,
  budget: Budget,
): FoundInDomain {
  const { request, cluster, shapes } = problem;
  const fixed = boundDomainOf(request, cluster);
  const domains = (fixed === undefined ? domainsOf(sites, key) : [domainOf(sites, key, fixed)])
    .map((domain) => ({ ...domain, ...dislikeOf(domain) }))
    .sort(
      (a, b) =>
        b.most - a.most ||
        a.penalty - b.penalty ||
        a.waste - b.waste ||
        a.roominess - b.roominess ||
        compareText(a.value, b.value),
    );
  const shortOfMin = new Set<string>();
  let best: (Found & { domain: string }) | undefined;
  let isProven = true;
  let isCutShort = false;
  const hopeful = domains.filter(({ most }) => most >= required).length;
  // The budget does not reach to every domain, so each retry begins with another.
  if (hopeful > 0)
    domains.unshift(...domains.splice(budget.seed % hopeful, hopeful - (budget.seed % hopeful)));
  for (const [index, { value, sites: within, most }] of domains.entries()) {
    // The first is tried in any case, to tell how many would fit.
    if (best && (most < required || most <= best.moves.length)) continue;
    const narrowing = narrowingTo(request, value);
    const { short } = checkMinResources(problem, narrowing);
    for (const name of short) shortOfMin.add(name);
    if (short.length > 0 && most >= required) continue;
    const found = withShare(budget, index + 1 < hopeful ? 1 / 2 : 1, (part) =>
      search(new Trial(shapes, cluster, narrowing), within, { required, budget: part }),
    );
    isCutShort ||= found.isCutShort === true;
    isProven &&= found.short !== undefined;
    if (!best || found.moves.length > best.moves.length) best = { ...found, domain: value };
  }
  return {
    ...(best ?? { trial: new Trial(shapes, cluster), moves: [], domain: fixed }),
    short: isProven ? shapes : undefined,
    isCutShort,
    shortOfMin: [...shortOfMin].sort(),
  };
}

/** The bound members' domain first, then the largest, so that a greedy run uses few. Nodes with no label come last. */
export function largestDomainsFirst(
  { request, cluster }: PlacementProblem,
  sites: Sites,
  key: string,
): Tiers {
  const fixed = boundDomainOf(request, cluster);
  const domains = domainsOf(sites, key).sort(
    (a, b) =>
      Number(b.value === fixed) - Number(a.value === fixed) ||
      b.most - a.most ||
      compareText(a.value, b.value),
  );
  const tiers = new Map<string | undefined, number>(domains.map(({ value }, tier) => [value, tier]));
  return (node) => tiers.get(labelOf(node, key)) ?? tiers.size;
}

export function domainOf(all: Sites, key: string, value: string): Domain {
  const sites = new Map(Array.from(all, ([shape, own]) => [shape, byDomain(own, key).get(value) ?? []]));
  let [most, roominess] = [0, Infinity];
  for (const [shape, own] of sites) {
    const places = sumOf(own, (site) => mostOnNode(shape, site.node, site.places));
    most += Math.min(places, shape.pods.length);
    roominess = Math.min(roominess, sumOf(own, (site) => site.places) / shape.pods.length);
  }
  return { value, sites, most, roominess };
}

function domainsOf(sites: Sites, key: string): Domain[] {
  const values = new Set([...sites.values()].flatMap((own) => [...byDomain(own, key).keys()]));
  return [...values].flatMap((value) => (value === undefined ? [] : domainOf(sites, key, value)));
}

function byDomain(sites: readonly Site[], key: string): ReadonlyMap<string | undefined, readonly Site[]> {
  return siteGroups.get(sites, key, () => groupBy(sites, ({ node }) => labelOf(node, key)));
}

/** What speaks against even the best nodes of a domain. */
function dislikeOf({ sites }: Domain): { penalty: number; waste: number } {
  let [penalty, waste] = [0, 0];
  for (const [{ rules, pods }, own] of sites) {
    if (!own[0]) continue;
    penalty +=
      pods.length * own.reduce((least, { node }) => Math.min(least, nodePenalty(rules, node)), Infinity);
    waste += pods.length * Math.floor(own[0].waste);
  }
  return { penalty, waste };
}
