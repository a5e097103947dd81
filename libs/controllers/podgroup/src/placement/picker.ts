import { labelOf } from '../cluster/labels.ts';
import type { NodeInfo } from '../cluster/nodes.ts';
import { groupBy } from './collections.ts';
import { byFit, nodesIn, type Site, siteOn } from './sites.ts';
import type { Spread } from './spread.ts';
import type { Batch, Trial } from './trial.ts';

/** How many nodes are compared for a pod whose wishes depend on its siblings. The scheduler too scores only a part. */
const SCORED_NODES = 100;

/** Nodes of a lower tier are used first, whatever else speaks for the others. */
export type Tiers = (node: NodeInfo) => number;

/** The sites of one domain, as a ring with the place where the last pod went. */
interface Lane {
  sites: Site[];
  at: number;
}

interface Pick {
  site: Site;
  lane: number;
  at: number;
  tier: number;
  penalty: number;
}

/** Best first: by tier, by the pods' own wishes, then by fit. */
export function ranked(trial: Trial, batch: Batch, sites: readonly Site[], tierOf?: Tiers): Site[] {
  const hasPenalty = sites.some(({ node }) => batch.wishes.penaltyOn(node) !== 0);
  if (!tierOf && !hasPenalty && trial.moves.length === 0) return [...sites];
  return sites
    .map((site) => ({
      site,
      tier: tierOf?.(site.node) ?? 0,
      penalty: hasPenalty ? batch.wishes.penaltyOn(site.node) : 0,
      now: trial.isUsed(site.node) ? siteOn(site.node, trial.freeOn(site.node), site.requests) : site,
    }))
    .sort((a, b) => a.tier - b.tier || a.penalty - b.penalty || byFit(a.now, b.now))
    .map(({ site }) => site);
}

/**
 * Finds the node for a shape's next pod, going on from where the last went, so that a large gang costs about one walk
 * over the nodes. Pods that are spread take turns among the domains, each of which is packed by itself.
 */
export class Picker {
  private readonly lanes: Lane[];
  private readonly laneSpread?: Spread;
  private readonly window: number;
  private lane = 0;

  constructor(
    private readonly trial: Trial,
    private readonly batch: Batch,
    sites: readonly Site[],
    private readonly tierOf?: Tiers,
    /** Moves on to the next node after each pod, and so does not pack. */
    private readonly scatters = false,
  ) {
    const roomy = trial.moves.length > 0 ? sites.filter((site) => trial.hasRoom(batch, site)) : sites;
    const best = ranked(trial, batch, roomy, tierOf);
    const key = this.widestKey(best[0]);
    const groups = key === undefined ? [best] : groupBy(best, ({ node }) => labelOf(node, key)).values();
    this.lanes = Array.from(groups, (each) => ({ sites: each, at: 0 }));
    this.laneSpread = batch.spread.find((spread) => spread.key === key);
    this.window = batch.wishes.counts.length > 0 ? SCORED_NODES : 1;
  }

  next(): Site | undefined {
    const perLane = Math.ceil(this.window / this.lanes.length);
    const picks: Pick[] = [];
    for (let step = 0; step < this.lanes.length && picks.length < this.window; step++)
      picks.push(...this.picksIn((this.lane + step) % this.lanes.length, perLane));
    let [best] = picks;
    if (!best) return undefined;
    for (const pick of picks) if ((pick.tier - best.tier || pick.penalty - best.penalty) < 0) best = pick;
    this.lane = best.lane;
    const lane = this.lanes[best.lane];
    if (lane) lane.at = lane.sites[best.at] === best.site ? best.at : lane.sites.indexOf(best.site);
    if (lane && this.scatters) [this.lane, lane.at] = [best.lane + 1, lane.at + 1];
    return best.site;
  }

  private picksIn(index: number, wanted: number): Pick[] {
    const { trial, batch, laneSpread } = this;
    const { sites, at: start } = this.lanes[index] ?? { sites: [], at: 0 };
    const picks: Pick[] = [];
    if (sites[0] && laneSpread && !trial.keepsSkew(batch, laneSpread, sites[0].node)) return picks;
    for (let [at, left] = [start, sites.length]; left > 0 && picks.length < wanted; left--) {
      if (at >= sites.length) at = 0;
      const site = sites[at];
      if (!site || !trial.isOpen(batch, site)) {
        sites.splice(at, 1);
        continue;
      }
      if (trial.refusalForNow(batch, site.node) === undefined) {
        const [tier, penalty] = [this.tierOf?.(site.node) ?? 0, batch.wishes.penaltyOn(site.node)];
        picks.push({ site, lane: index, at, tier, penalty });
      }
      at++;
    }
    return picks;
  }

  /** Of the labels that the pods are spread over, the one with the largest domains. */
  private widestKey(sample: Site | undefined): string | undefined {
    const { spread, wishes } = this.batch;
    const keys = [...spread, ...wishes.counts.map(({ count }) => count)].map(({ key }) => key);
    if (!sample || keys.length < 2) return keys[0];
    const widthOf = (key: string): number =>
      nodesIn(this.trial.cluster.nodes, key, labelOf(sample.node, key) ?? '').length;
    return keys.sort((a, b) => widthOf(b) - widthOf(a))[0];
  }
}
