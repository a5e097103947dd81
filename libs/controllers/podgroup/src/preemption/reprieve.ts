import { groupBy } from '../placement/collections.ts';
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

/** Spares each unit in turn if the rest still suffice, and returns the rest. It tries many at once, to ask less often. */
export function reprieve(units: readonly Target[][], suffices: Suffices): Target[] {
  const victims: Target[] = [];
  let [next, stride] = [0, 1];
  while (next < units.length) {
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
