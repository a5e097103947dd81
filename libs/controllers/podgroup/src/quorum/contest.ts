// Held pods use quota, so gangs that each hold a part of one can block each other. This decides who gives way.
import type { Job, Pod } from '@tutti/kube';
import { type Charge, excessOf, fitsIn, less, sumOf } from './quota-charge.ts';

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
  /** Its quorum waits for room, which a started gang that lacks quota may never leave. So it gives to such a gang. */
  isQueued: boolean;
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

const FIRST_TO_GIVE: Contender['standing'][] = ['yields', 'contends', 'keeps'];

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
  const holders = ranked.filter(({ offers }) => offers.length > 0);
  const kept = new Set<Contender>();
  let room = free;
  let offered = sumOf(ranked.filter(({ standing }) => standing !== 'keeps').map(freedBy));
  const queued = sumOf(ranked.filter(({ isQueued }) => isQueued).map(freedBy));
  for (const gang of ranked.filter(({ standing }) => standing === 'contends')) {
    const lacks = excessOf(gang.needs, room);
    const fromOthers = less(offered, freedBy(gang));
    const available = gang.hasStarted ? sumOf([fromOthers, queued]) : fromOthers;
    if (Object.keys(lacks).length === 0) room = less(room, gang.needs);
    else if (fitsIn(lacks, available) && (only ?? gang.id) === gang.id) {
      const donors = holders.filter(
        (each) =>
          each !== gang && (each.isQueued ? gang.hasStarted : each.standing !== 'keeps' && !kept.has(each)),
      );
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

/** As few as will do, from those that have no use for them, then from short gangs, each from the last in rank. */
function giftsFor(winner: Contender, lacks: Charge, ranked: readonly Contender[]): Gift[] | undefined {
  const mayFit = ranked.some(({ lacksNodes }) => lacksNodes) && winner.mayFit();
  const donors = ranked
    .filter(({ lacksNodes }) => mayFit || !lacksNodes)
    .reverse()
    .sort((a, b) => FIRST_TO_GIVE.indexOf(a.standing) - FIRST_TO_GIVE.indexOf(b.standing));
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
