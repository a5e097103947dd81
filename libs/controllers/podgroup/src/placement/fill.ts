// Fills one node after another with the mix of members that uses it best. This finds the tight fits of large gangs,
// which placing shape after shape misses and backtracking never gets to.
import type { AllocatableNode } from '../cluster/nodes.ts';
import { type Budget, type Choices, costOfLook, demandOf } from './backtrack.ts';
import { groupBy, sumOf } from './collections.ts';
import type { Batch, Move, Trial } from './trial.ts';
import type { Site } from './sites.ts';

/** How many mixes are drawn for one node. */
const MIXES = 12;
/** How much more a shape is worth in the next round if all of it was left over. */
const RAISE = 0.5;

interface Option {
  batch: Batch;
  site: Site;
}

/** One placement after another while the budget lasts, each of which favours the shapes that the last left over. */
export function* fills(
  trial: Trial,
  choices: readonly Choices[],
  budget: Budget,
): Iterable<{ start: Move[] }> {
  const random = randomFrom(budget.seed);
  const options = choices.flatMap(({ batch, sites }) => sites.map((site) => ({ batch, site })));
  const byNode = groupBy(options, ({ site }) => site.node);
  const worth = sizesOf(trial, [...byNode.keys()]);
  const worthOf = (mix: readonly Option[]): number => sumOf(mix, ({ batch }) => worth.get(batch) ?? 0);
  // A gang that is too large for all the mixes gets fewer, so that one round can end.
  const roundCost = sumOf(choices, ({ batch }) => batch.left * costOfLook(batch)) * choices.length;
  const mixes = Math.min(MIXES, Math.floor(budget.left / roundCost));
  const place = ({ batch, site }: Option): void => trial.place({ shape: batch.shape, site });

  const drawMix = (open: readonly Option[]): Option[] => {
    const [depth, mix] = [trial.moves.length, [] as Option[]];
    for (;;) {
      budget.left -= sumOf(open, ({ batch }) => costOfLook(batch));
      open = open.filter(({ batch, site }) => batch.left > 0 && trial.canPlace(batch, site));
      let lot = random() * sumOf(open, ({ batch }) => batch.left);
      const drawn = open.find(({ batch }) => (lot -= batch.left) < 0);
      if (!drawn) break;
      place(drawn);
      mix.push(drawn);
    }
    trial.undo(depth);
    return mix;
  };

  while (mixes > 0 && budget.left > 0) {
    // The best fit comes first, but a retry must not run into the same dead end.
    const inTurn = Array.from(byNode.values(), (open) => ({ open, turn: budget.seed && random() }));
    for (const { open } of inTurn.sort((a, b) => a.turn - b.turn)) {
      let best = drawMix(open);
      for (let drawn = 1; drawn < mixes && best.length > 0 && budget.left > 0; drawn++) {
        const mix = drawMix(open);
        if (worthOf(mix) > worthOf(best)) best = mix;
      }
      best.forEach(place);
    }
    for (const [batch, value] of worth)
      worth.set(batch, value * (1 + (RAISE * batch.left) / batch.shape.pods.length));
    yield { start: trial.rewind() };
  }
}

/** A pod's share of the room, in which a resource counts the more the scarcer it is. */
function sizesOf(trial: Trial, nodes: readonly AllocatableNode[]): Map<Batch, number> {
  const prices = Object.entries(demandOf(trial.batches.keys())).map(([name, demand]) => {
    const supply = Math.max(
      sumOf(nodes, (node) => Math.max(trial.freeOn(node)[name] ?? 0, 0)),
      demand,
    );
    return { name, price: (demand / supply) ** 2 / supply };
  });
  return new Map(
    Array.from(trial.batches.values(), (batch) => [
      batch,
      sumOf(prices, ({ name, price }) => price * (batch.shape.rules.requests[name] ?? 0)),
    ]),
  );
}

/** A linear congruential generator, so that the same seed gives the same plan. */
export function randomFrom(seed: number): () => number {
  let state = Math.imul(seed + 1, 0x9e3779b9);
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}
