// What may be preempted, and what that costs, by the measures of kube-scheduler's DefaultPreemption.
import type { Occupant } from '../cluster/view.ts';
import type { Victim } from '../queue/verdict.ts';
import type { Budget } from './budgets.ts';

/** A pod on a node that may be preempted. */
export interface Target {
  occupant: Occupant;
  /** Only a pod above this may preempt it. In a gang, it is the highest of all members'. */
  priority: number;
  budgets: readonly Budget[];
  gang?: TargetGang;
}

export interface TargetGang {
  bound: Target[];
  /** The live members that have no node. They go when the gang does. */
  unbound: readonly Victim[];
  /** How many can go before it loses its quorum. If more must, it goes whole. */
  spare: number;
}

/** Compared from left to right. Lower is better. */
export type Cost = readonly number[];

/** Makes every priority positive, so that more victims never have a lower sum. */
const PRIORITY_OFFSET = 2 ** 31;

/** The most important first: by priority, then by how many pods go with it, then by how long it has run. */
export function byImportance(a: Target, b: Target): number {
  return (
    b.priority - a.priority ||
    sizeOf(b) - sizeOf(a) ||
    a.occupant.startTime - b.occupant.startTime ||
    (a.occupant.key < b.occupant.key ? -1 : 1)
  );
}

function sizeOf({ gang }: Target): number {
  return gang?.spare === 0 ? gang.bound.length : 1;
}

/** The gangs that would lose their quorum with these. */
export function brokenGangs(targets: Iterable<Target>): Set<TargetGang> {
  const losses = new Map<TargetGang, number>();
  for (const { gang } of targets) if (gang) losses.set(gang, (losses.get(gang) ?? 0) + 1);
  return new Set([...losses].filter(([gang, lost]) => lost > gang.spare).map(([gang]) => gang));
}

/** Those that must go with `chosen` so that no gang is left below its quorum. `taken` go anyway. */
export function restOfGangs(chosen: readonly Target[], taken: ReadonlySet<Target>): Target[] {
  const isGoing = (target: Target): boolean => taken.has(target) || own.has(target);
  const own = new Set(chosen);
  return [...new Set(chosen.flatMap(({ gang }) => gang ?? []))].flatMap(({ bound, spare }) =>
    bound.filter(isGoing).length > spare ? bound.filter((target) => !isGoing(target)) : [],
  );
}

/** How many disruptions each budget has been charged for. */
export type Charges = ReadonlyMap<Budget, number>;

export function chargesOf(targets: Iterable<Target>): Charges {
  const charges = new Map<Budget, number>();
  for (const { budgets } of targets)
    for (const budget of budgets) charges.set(budget, (charges.get(budget) ?? 0) + 1);
  return charges;
}

/** Those that would find a budget used up, if they went in this order. */
export function violatorsAmong(targets: readonly Target[], earlier: Charges): Set<Target> {
  const charges = new Map<Budget, number>();
  const violators = new Set<Target>();
  for (const target of targets) {
    for (const budget of target.budgets) {
      const charge = (charges.get(budget) ?? earlier.get(budget) ?? 0) + 1;
      charges.set(budget, charge);
      if (charge > budget.disruptionsAllowed) violators.add(target);
    }
  }
  return violators;
}

/** Fewest budget violations, lowest highest priority, lowest sum of priorities, fewest pods, latest start. */
export function costOf(victims: readonly Target[], violators: ReadonlySet<Target>): Cost {
  let [violations, highest, sum, start] = [0, -Infinity, 0, Infinity];
  for (const target of victims) {
    const { priority, startTime } = target.occupant;
    if (violators.has(target)) violations += 1;
    if (priority >= highest) start = priority > highest ? startTime : Math.min(start, startTime);
    highest = Math.max(highest, priority);
    sum += priority + PRIORITY_OFFSET;
  }
  return [violations, highest, sum, victims.length, -start];
}

export function compareCosts(a: Cost, b: Cost): number {
  const index = a.findIndex((value, at) => value !== b[at]);
  return index < 0 ? 0 : (a[index] ?? 0) - (b[index] ?? 0);
}
