// Greedy first, which nearly always settles it. Then other greedy runs, filling node by node, and backtracking.
import { labelOf } from '../cluster/labels.ts';
import { HOSTNAME } from '../cluster/nodes.ts';
import { backtrack, type Budget, type Choices, withShare } from './backtrack.ts';
import { mostOf, mostTogether, placesByDomain } from './bound.ts';
import { ensure, groupBy, sumOf } from './collections.ts';
import { fills } from './fill.ts';
import { Picker, ranked, type Tiers } from './picker.ts';
import type { Shape } from './shapes.ts';
import type { Sites } from './sites.ts';
import type { Batch, Move, Trial } from './trial.ts';

/** Enough for every way to place some six members on as many nodes, and a few milliseconds' worth. */
const BUDGET = 60_000;
const RETRY_BUDGET = 4 * BUDGET;
const ZONE = 'topology.kubernetes.io/zone';

export interface Found {
  trial: Trial;
  /** In an order in which the scheduler could make them. */
  moves: readonly Move[];
  /** Where a bound proves that too few fit: the shapes that need more places. */
  short?: readonly Shape[];
  /** The budget ran out, so more might fit. */
  isCutShort?: boolean;
}

export interface SearchOptions {
  required: number;
  budget: Budget;
  tierOf?: Tiers;
}

interface GreedyRun {
  /** Moves to make before any other. */
  start?: readonly Move[];
  order?: readonly Batch[];
  tierOf?: Tiers;
  scatters?: boolean;
}

export function newBudget(retry = 0): Budget {
  return { left: retry === 0 ? BUDGET : RETRY_BUDGET, seed: retry };
}

/** Places as many members as it can. It leaves the trial as it found it, empty. */
export function search(trial: Trial, sites: Sites, { required, budget, tierOf }: SearchOptions): Found {
  const order = choosiestFirst(trial, sites);
  let moves = greedy(trial, sites, { order, tierOf });
  if (moves.length === sumOf(order, ({ left }) => left)) return { trial, moves };

  const bounds = order.map((batch) => ({ batch, most: mostOf(trial, batch, sites.get(batch.shape) ?? []) }));
  const most = sumOf(bounds, (each) => each.most);
  if (most < required) {
    const short = bounds.filter((each) => each.most < each.batch.left).map(({ batch }) => batch.shape);
    return { trial, moves, short };
  }
  if (moves.length >= most || budget.left <= 0) return { trial, moves, isCutShort: moves.length < most };

  const choices = bounds.map(({ batch, most }): Choices => {
    const open = (sites.get(batch.shape) ?? []).filter((site) => trial.isOpen(batch, site));
    return { batch, most, sites: ranked(trial, batch, open, tierOf) };
  });
  const goal = mostTogether(choices);
  if (goal < required || moves.length >= goal) return { trial, moves };

  const improve = (runs: Iterable<GreedyRun>, part: Budget): void => {
    for (const run of runs) {
      const other = greedy(trial, sites, { order, ...run, tierOf });
      if (other.length > moves.length) moves = other;
      part.left -= sumOf(choices, ({ batch, sites }) => sites.length + batch.left);
      if (moves.length >= goal || part.left <= 0) return;
    }
  };
  withShare(budget, 1 / 3, (part) => improve(otherRuns(trial, choices), part));
  if (moves.length < goal && choices.length > 1)
    withShare(budget, 1 / 2, (part) => improve(fills(trial, choices, part), part));
  if (moves.length < goal)
    moves = backtrack(trial, choices, Math.max(required, moves.length + 1), budget) ?? moves;
  return { trial, moves, isCutShort: moves.length < goal && budget.left <= 0 };
}

/** Gives each member in turn the best node that is left. */
export function greedy(
  trial: Trial,
  sites: Sites,
  { start = [], order = choosiestFirst(trial, sites), tierOf, scatters }: GreedyRun,
): Move[] {
  for (const move of start) trial.place(move);
  const pickers = new Map<Batch, Picker>();
  // A member that affinity or skew keeps out may find a node once others have theirs.
  for (let before = -1; before < trial.moves.length;) {
    before = trial.moves.length;
    for (const batch of order) {
      const { shape } = batch;
      while (batch.left > 0) {
        const site = ensure(
          pickers,
          batch,
          () => new Picker(trial, batch, sites.get(shape) ?? [], tierOf, scatters),
        ).next();
        if (!site) break;
        trial.place({ shape, site });
      }
    }
  }
  return trial.rewind();
}

function choosiestFirst(trial: Trial, sites: Sites): Batch[] {
  return [...trial.batches.values()]
    .map((batch) => ({ batch, places: sumOf(sites.get(batch.shape) ?? [], ({ places }) => places) }))
    .sort((a, b) => a.places - b.places)
    .map(({ batch }) => batch);
}

/** Begins in another domain where the first pod ties the rest, or with another shape, or scatters as the scheduler does. */
function* otherRuns(trial: Trial, choices: readonly Choices[]): Iterable<GreedyRun> {
  const order = choices.map(({ batch }) => batch);
  for (const choice of choices)
    for (const first of firstMoves(trial, choice, choices)) yield { start: [first], order };
  for (const scatters of [false, true])
    for (const first of order) {
      const rest = order.filter((other) => other !== first);
      if (scatters || first !== order[0]) yield { order: [first, ...rest], scatters };
      if (rest.length > 1) yield { order: [first, ...rest.toReversed()], scatters };
    }
}

/** One move into each domain that a shape would draw others to, starting with the tightest that has room for them. */
function* firstMoves(trial: Trial, { batch, sites }: Choices, choices: readonly Choices[]): Iterable<Move> {
  const { shape } = batch;
  const sharesClaim = (each: Shape): boolean => each.claims.some(({ needs }) => needs.shared);
  const followers = choices.filter(
    ({ batch: other }) =>
      other.shape.rules.affinity.some(({ id }) => shape.selectedBy.has(id)) ||
      (sharesClaim(shape) && sharesClaim(other.shape)),
  );
  const keys = new Set([
    ...followers.flatMap((each) => each.batch.shape.rules.affinity.map(({ topologyKey }) => topologyKey)),
    ...(sharesClaim(shape) ? [ZONE, HOSTNAME] : []),
  ]);
  const possible = keys.size > 0 ? sites.filter((site) => trial.canPlace(batch, site)) : [];
  for (const key of keys) {
    const room = followers.map((each) => ({
      ...each,
      places: placesByDomain(each.batch.shape, each.sites, key),
    }));
    const domains = Array.from(
      groupBy(possible, ({ node }) => labelOf(node, key)),
      ([domain, [site]]) => ({
        site,
        fitting: sumOf(room, ({ places, most }) => Math.min(places.get(domain) ?? 0, most)),
        places: sumOf(room, ({ places }) => places.get(domain) ?? 0),
      }),
    );
    for (const { site } of domains.sort((a, b) => b.fitting - a.fitting || a.places - b.places))
      if (site) yield { shape, site };
  }
}
