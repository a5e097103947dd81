// Held pods use quota, so gangs that each hold a part of one can block each other. This decides who gives way.
import type { Job, Pod } from '@tutti/kube';
import { type Charge, excessOf, fitsIn, sumOf } from './quota-charge.ts';

/** Held pods that can only be given back together. */
export interface Offer {
  pods: readonly Pod[];
  /** The Job to suspend. Without it, the pods are deleted. */
  job?: Job;
  frees: Charge;
}

export interface Contender {
  id: string;
  name: string;
  priority: number;
  arrival: number;
  /** Some members are released. */
  hasStarted: boolean;
  /**
   * - `contends`: it is short of its quorum, and would reach it with enough quota.
   * - `yields`: quota would not help it now, so any gang that contends may have its held pods'.
   * - `keeps`: it has its quorum, or its pods are still arriving.
   */
  standing: 'contends' | 'yields' | 'keeps';
  /** What the rest of its quorum costs. */
  needs: Charge;
  holds: Charge;
  /** The part of that which is freed when its released members finish. */
  ends: Charge;
  offers: readonly Offer[];
  /** Its quorum is held because the nodes have no room for it. */
  lacksNodes: boolean;
  /** Whether the nodes might have room for it. Only such a gang is worth the quota of one that lacks nodes. */
  mayFit(this: void): boolean;
}

export interface Settlement {
  winner: Contender;
  /** What the winner lacks. */
  lacks: Charge;
  gifts: readonly Gift[];
}

export interface Gift {
  donor: Contender;
  offer: Offer;
}

/** A gang that has started holds nodes, so it comes first. */
export function byRank(a: Contender, b: Contender): number {
  return (
    Number(b.hasStarted) - Number(a.hasStarted) ||
    b.priority - a.priority ||
    a.arrival - b.arrival ||
    (a.id < b.id ? -1 : 1)
  );
}

/**
 * The first gang that lacks quota and would reach its quorum on what others can give back. With `only`, no other
 * may win.
 */
export function settle(
  contenders: readonly Contender[],
  free: Charge,
  only?: string,
): Settlement | undefined {
  const ranked = contenders.toSorted(byRank);
  const ending = sumOf(ranked.map(({ ends }) => ends));
  const kept = new Set<Contender>();
  let room = free;
  let offered = sumOf(ranked.filter(({ standing }) => standing !== 'keeps').map(freedBy));
  for (const gang of ranked.filter(({ standing }) => standing === 'contends')) {
    const lacks = excessOf(gang.needs, room);
    const fromOthers = less(offered, freedBy(gang));
    if (Object.keys(lacks).length === 0) room = less(room, gang.needs);
    else if (fitsIn(lacks, fromOthers) && (only ?? gang.id) === gang.id) {
      const donors = ranked.filter((each) => each !== gang && each.standing !== 'keeps' && !kept.has(each));
      const gifts = giftsFor(gang, lacks, donors);
      if (gifts) return { winner: gang, lacks, gifts };
      continue;
    }
    // One that only waits for running gangs to finish keeps its pods, or smaller gangs would starve it.
    if (!fitsIn(lacks, sumOf([fromOthers, less(ending, gang.ends)]))) continue;
    kept.add(gang);
    offered = fromOthers;
  }
  return undefined;
}

/** As few as will do, from those that have no use for them and then from the last in rank. */
function giftsFor(winner: Contender, lacks: Charge, ranked: readonly Contender[]): Gift[] | undefined {
  const mayFit = ranked.some(({ lacksNodes }) => lacksNodes) && winner.mayFit();
  const donors = ranked
    .filter(({ lacksNodes }) => mayFit || !lacksNodes)
    .reverse()
    .sort((a, b) => Number(b.standing === 'yields') - Number(a.standing === 'yields'));
  const gifts: Gift[] = [];
  let freed: Charge = {};
  for (const donor of donors) {
    for (const offer of donor.offers) {
      if (!Object.keys(excessOf(lacks, freed)).some((key) => offer.frees[key])) continue;
      gifts.push({ donor, offer });
      freed = sumOf([freed, offer.frees]);
    }
  }
  if (!fitsIn(lacks, freed)) return undefined;
  // A large offer can make smaller ones before it needless.
  return gifts.reverse().filter(({ offer }) => {
    const without = less(freed, offer.frees);
    if (fitsIn(lacks, without)) freed = without;
    return freed !== without;
  });
}

function freedBy({ offers }: Contender): Charge {
  return sumOf(offers.map(({ frees }) => frees));
}

function less(charge: Charge, part: Charge): Charge {
  const rest = { ...charge };
  for (const [key, amount] of Object.entries(part)) rest[key] = (rest[key] ?? 0) - amount;
  return rest;
}
