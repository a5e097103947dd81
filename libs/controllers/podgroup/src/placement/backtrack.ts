import { labelOf } from '../cluster/labels.ts';
import type { AllocatableNode } from '../cluster/nodes.ts';
import { addTo, type ResourceList } from '../cluster/resources.ts';
import { ensure, sumOf } from './collections.ts';
import type { DomainCount } from './domain-count.ts';
import type { Shape } from './shapes.ts';
import { nodesIn, type Site } from './sites.ts';
import type { Batch, Move, Trial } from './trial.ts';

/** Judging a claim costs about this many plain looks at a node. */
const CLAIM_COST = 5;

/** How many more looks at a node one plan may spend. It counts work and not time, so that plans can be repeated. */
export interface Budget {
  left: number;
  /** Another one makes the search try other arrangements. */
  seed: number;
}

export function costOfLook({ shape }: Batch): number {
  return shape.claims.length > 0 ? CLAIM_COST : 1;
}

/** Lets `work` spend a part of the budget. */
export function withShare<T>(budget: Budget, share: number, work: (part: Budget) => T): T {
  const part = { ...budget, left: budget.left * share };
  budget.left -= part.left;
  const result = work(part);
  budget.left += part.left;
  return result;
}

export interface Choices {
  batch: Batch;
  /** Best first. */
  sites: readonly Site[];
  /** An upper bound on how many can be placed. */
  most: number;
}

/** What the whole gang asks for. */
export function demandOf(shapes: Iterable<Shape>): ResourceList {
  const demand: Record<string, number> = {};
  for (const { rules, pods } of shapes) addTo(demand, rules.requests, pods.length);
  return demand;
}

/** The largest placement of at least `atLeast` members that the budget lets it find. */
export function backtrack(
  trial: Trial,
  choices: readonly Choices[],
  atLeast: number,
  budget: Budget,
): Move[] | undefined {
  const isOrdered = trial.dependsOnOrder();
  const likenessOf = likenessIn(trial, choices);
  const seen = new Set<string>();
  const path: string[] = [];
  let best: Move[] | undefined;
  let target = atLeast;

  const stillPossible = ({ batch, most }: Choices): number => most - (batch.shape.pods.length - batch.left);
  // Where order cannot matter, the shapes are placed one after another, and those before `from` are done with.
  const visit = (from: number): void => {
    const depth = trial.moves.length;
    if (depth >= target) [best, target] = [[...trial.moves], depth + 1];
    for (let index = from; index < choices.length; index++) {
      const choice = choices[index];
      const start = isOrdered ? 0 : index;
      if (!choice || stillPossible(choice) === 0) continue;
      const { batch, sites } = choice;
      const reach = depth + sumOf(choices.slice(start), stillPossible);
      const tried = new Set<string>();
      for (const site of sites) {
        if (reach < target || budget.left <= 0) return;
        budget.left -= costOfLook(batch);
        if (!trial.canPlace(batch, site)) continue;
        const likeness = trial.isUsed(site.node) ? site.node.name : likenessOf(site.node);
        if (tried.has(likeness)) continue;
        tried.add(likeness);
        path.push(`${index} ${site.node.name}`);
        const state = path.toSorted().join();
        budget.left -= depth;
        if (!seen.has(state)) {
          seen.add(state);
          trial.place({ shape: batch.shape, site });
          visit(start);
          trial.undo(depth);
        }
        path.pop();
      }
    }
  };
  visit(0);
  return best;
}

/** Equal for nodes with no member on them that the gang cannot tell apart, of which only one need be tried. */
function likenessIn(trial: Trial, choices: readonly Choices[]): (node: AllocatableNode) => string {
  if (choices.some(({ batch }) => batch.shape.claims.length > 0)) return ({ name }) => name;
  const demand = Object.entries(demandOf(trial.batches.keys()));
  const counts = choices.flatMap(({ batch: { antiAffinity, affinity, spread } }): DomainCount[] => [
    ...antiAffinity,
    ...(affinity ? [...affinity.counts, ...affinity.nominated] : []),
    ...spread.flatMap((each) => [each, each.nominated]),
  ]);
  const placesOn = choices.map(({ sites }) => new Map(sites.map(({ node, places }) => [node, places])));
  const roleIn = (count: DomainCount, node: AllocatableNode): unknown => {
    const domain = labelOf(node, count.key);
    const isOnlyNode = domain !== undefined && nodesIn(trial.cluster.nodes, count.key, domain).length === 1;
    return [isOnlyNode ? count.at(node) : domain, count.domainOf(node) === undefined];
  };
  const known = new Map<AllocatableNode, string>();
  return (node) =>
    ensure(known, node, () =>
      JSON.stringify([
        demand.map(([name, amount]) => Math.min(trial.freeOn(node)[name] ?? 0, amount)),
        choices.map(({ batch }, index) => Math.min(placesOn[index]?.get(node) ?? 0, batch.shape.pods.length)),
        counts.map((count) => roleIn(count, node)),
      ]),
    );
}
