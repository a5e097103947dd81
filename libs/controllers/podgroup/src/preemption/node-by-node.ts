// Proposes the victims that the scheduler would choose for the members one after another. It counts resources and
// no constraint between pods, which is quick, so the planner must confirm a proposal.
import { addTo, type ResourceList, timesIn } from '../cluster/resources.ts';
import type { ClusterView } from '../cluster/view.ts';
import { groupBy } from '../placement/collections.ts';
import { allows } from '../placement/node-constraints.ts';
import type { PlacementRequest } from '../placement/request.ts';
import { alikeAmong } from './room-bound.ts';
import {
  byImportance,
  chargesOf,
  type Charges,
  compareCosts,
  type Cost,
  costOf,
  restOfGangs,
  type Target,
  violatorsAmong,
} from './target.ts';

/** What it takes to put one more member on a node. */
interface Option {
  node: string;
  victims: Target[];
  cost: Cost;
}

/** One proposal for each topology domain that has one. The view is already without those `taken`. */
export function proposeVictims(
  request: PlacementRequest,
  view: ClusterView,
  targets: readonly Target[],
  taken: ReadonlySet<Target>,
): Target[][] {
  const byNode = groupBy([...targets].sort(byImportance), ({ occupant }) => occupant.node);
  const key = request.topology?.required ? request.topology.key : undefined;
  const domains = groupBy(view.nodes.values(), ({ labels }) => (key === undefined ? '' : labels[key]));
  domains.delete(undefined);
  const shapes = alikeAmong(request.members);
  return [...domains.values()].flatMap((nodes) => {
    const run = new DryRun(view, byNode, taken);
    let missing = request.required;
    for (const { requests, constraints, count } of shapes) {
      const allowed = nodes.filter((node) => allows(node, constraints)).map(({ name }) => name);
      missing -= run.place(requests, Math.min(count, missing), allowed);
    }
    return missing > 0 ? [] : [[...run.gone].filter((target) => !taken.has(target))];
  });
}

class DryRun {
  readonly gone: Set<Target>;
  private charges: Charges;
  private readonly free = new Map<string, Record<string, number>>();

  constructor(
    private readonly view: ClusterView,
    private readonly byNode: ReadonlyMap<string, readonly Target[]>,
    taken: ReadonlySet<Target>,
  ) {
    this.gone = new Set(taken);
    this.charges = chargesOf(taken);
  }

  /** Puts each of `count` like members where it costs least. Returns how many found a node. */
  place(requests: ResourceList, count: number, nodes: readonly string[]): number {
    const options = new Map<string, Option | undefined>();
    for (let placed = 0; placed < count; placed += 1) {
      let best: Option | undefined;
      for (const node of nodes) {
        if (!options.has(node)) options.set(node, this.optionOn(node, requests));
        const option = options.get(node);
        if (option && (!best || compareCosts(option.cost, best.cost) < 0)) best = option;
        if (best?.victims.length === 0) break;
      }
      if (!best) return placed;
      addTo(this.freeOn(best.node), requests, -1);
      options.delete(best.node);
      for (const victim of best.victims) {
        this.gone.add(victim);
        addTo(this.freeOn(victim.occupant.node), victim.occupant.requests);
        for (const { occupant } of victim.gang?.bound ?? []) options.delete(occupant.node);
      }
      const charged = best.victims.flatMap(({ budgets }) => budgets);
      // A budget that was used up already changes no other node's cost.
      if (charged.some((budget) => (this.charges.get(budget) ?? 0) < budget.disruptionsAllowed))
        options.clear();
      if (charged.length > 0) this.charges = chargesOf(this.gone);
    }
    return count;
  }

  /** Takes every target off the node, and puts back each that still fits, first those that a budget protects. */
  private optionOn(node: string, requests: ResourceList): Option | undefined {
    const free = { ...this.freeOn(node) };
    if (timesIn(free, requests) > 0) return { node, victims: [], cost: costOf([], new Set()) };
    const present = this.byNode.get(node)?.filter((target) => !this.gone.has(target)) ?? [];
    for (const { occupant } of present) addTo(free, occupant.requests);
    if (timesIn(free, requests) === 0) return undefined;

    const violators = violatorsAmong(present, this.charges);
    const chosen: Target[] = [];
    for (const target of [...violators, ...present.filter((each) => !violators.has(each))]) {
      addTo(free, target.occupant.requests, -1);
      if (timesIn(free, requests) > 0) continue;
      addTo(free, target.occupant.requests);
      chosen.push(target);
    }
    const rest = restOfGangs(chosen, this.gone);
    const victims = [...chosen, ...rest];
    return {
      node,
      victims,
      cost: costOf(victims, rest.length > 0 ? violatorsAmong(victims, this.charges) : violators),
    };
  }

  private freeOn(node: string): Record<string, number> {
    const free = this.free.get(node) ?? { ...this.view.freeOn(node) };
    this.free.set(node, free);
    return free;
  }
}
