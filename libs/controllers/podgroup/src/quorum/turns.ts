// Whose turn it is at a namespace's quotas. One gang at a time is helped to its quorum, and for a limited time.
// Nothing here is stored: a suspended Job names its winner, and the rest is worked out again after a restart.
import type { ResourceQuota } from '@tutti/kube';
import { backoffMs } from '@tutti/runtime';
import { contenderOf, type Entrant } from './contender.ts';
import { byRank, type Contender, type Offer, settle, type Settlement } from './contest.ts';
import { firstKeyOf, type Yielding } from './quota-causes.ts';
import { type Charge, fitsIn, less, limitsOf } from './quota-charge.ts';

/** A gang that gains no member in this time does not use the quota that it is left. Dask retries within 30 s. */
export const TURN_MS = 45_000;
/** Time for pods to go, for the quota to show it, and for the winner's controller to try. */
export const ROUND_MS = 4_000;
/** How often the gangs of a turn look at it. */
export const POLL_MS = 1_000;
/** How long a gang that is not heard of may take to be reconciled, or one of a higher rank to stand still. */
const GRACE_MS = 5_000;
const FIRST_PAUSE_MS = 60_000;
const MAX_PAUSE_MS = 2 * 3_600_000;
/** A change of a quota wakes every waiting gang, and one contest does for all of them. */
const CONTEST_EVERY_MS = 250;

export interface Order extends Yielding {
  offers: Offer[];
}

interface Turn {
  winner: string;
  startedAt: number;
  endsAt: number;
  /** The fewest members that the winner has lacked. */
  missing: number;
  /** Rounds that deleted pods. Their controllers can win the quota back, so these get rarer. */
  deletions: number;
  nextRoundAt: number;
  /** Since when every look has found that the others cannot give the winner enough. */
  hopelessSince?: number;
  /** By the id of the gang that gives. */
  orders: Map<string, Order>;
}

interface Seat {
  gang: Entrant;
  wake(this: void): void;
  /** Since when it has been served, while the quotas have had room for the members that it lacks. */
  roomSince?: number;
  /** It has had quota and made no use of it, so others come first for a while. */
  pause?: { count: number; until: number };
  priced?: { terms: string; contender: Contender };
}

export class Turns {
  private readonly seats = new Map<string, Seat>();
  private readonly groups = new Map<string, string[]>();
  private turn?: Turn;
  private contestAt = 0;
  /** The gangs for which the last contest left what is free. */
  private served = new Set<string>();
  /** The group that comes back for a contest that was put off. */
  private caller?: string;

  get isEmpty(): boolean {
    return this.seats.size === 0 && !this.turn;
  }

  get winner(): string | undefined {
    return this.turn?.winner;
  }

  /** Whether what is free is meant for this gang. It is woken when that comes about. */
  isServed(id: string): boolean {
    return this.turn ? this.turn.winner === id : this.served.has(id);
  }

  /** Whether the group must call `advance`, even if it no longer contends. */
  awaits(group: string): boolean {
    return this.turn !== undefined || this.caller === group;
  }

  /** Takes the place of what was known of the group. */
  enter(group: string, gangs: readonly Entrant[], wake: () => void): void {
    const ids = gangs.map(({ id }) => id);
    for (const id of this.groups.get(group) ?? []) if (!ids.includes(id)) this.seats.delete(id);
    for (const gang of gangs) {
      const { pause, roomSince, gang: before } = this.seats.get(gang.id) ?? {};
      const hasRun = gang.missing === 0 && gang.live.some(({ spec }) => spec.nodeName);
      this.seats.set(gang.id, {
        gang,
        wake,
        pause: hasRun ? undefined : pause,
        roomSince: before?.since === gang.since ? roomSince : undefined,
      });
    }
    if (ids.length > 0) this.groups.set(group, ids);
    else this.groups.delete(group);
  }

  /** Goes on with a turn that an earlier manager began. */
  restore(winner: string, now: number): void {
    this.turn ??= newTurn(winner, now);
  }

  /** What the gang is to give back. Clear `offers` once that is done. */
  orderFor(id: string): Order | undefined {
    return this.turn?.orders.get(id);
  }

  contenders(quotas: readonly ResourceQuota[]): Contender[] {
    const terms = termsOf(quotas);
    return [...this.seats.values()].map((seat) => priced(seat, quotas, terms));
  }

  contender(id: string, quotas: readonly ResourceQuota[]): Contender | undefined {
    const seat = this.seats.get(id);
    return seat && priced(seat, quotas, termsOf(quotas));
  }

  /** Ends, continues or begins a turn, and wakes the gangs that must act. Returns when to call it again. */
  advance(quotas: readonly ResourceQuota[], now: number, group = ''): number | undefined {
    this.endIfOver(now);
    if (now < this.contestAt) {
      this.caller ??= group;
      return this.caller === group ? this.contestAt - now : undefined;
    }
    this.contestAt = now + CONTEST_EVERY_MS;
    this.caller = undefined;
    const { free } = limitsOf(quotas);
    const contenders = this.contenders(quotas).map((each) => this.withPatience(each, free, now));
    this.serve(contenders, free, now);
    if (this.turn) {
      this.nextRound(this.turn, contenders, free, now);
      return undefined;
    }
    const settlement = settle(contenders, free);
    if (!settlement) return undefined;
    if (this.isTooEarly(settlement.winner, contenders, now)) return POLL_MS;
    this.turn = newTurn(settlement.winner.id, now);
    this.order(this.turn, settlement, now);
    return undefined;
  }

  endIfOver(now: number): void {
    const { turn } = this;
    if (!turn) return;
    const missing = this.seats.get(turn.winner)?.gang.missing;
    if (missing === undefined ? now > turn.startedAt + GRACE_MS : missing === 0) this.end(turn);
    else if (missing !== undefined && missing < turn.missing)
      Object.assign(turn, { missing, endsAt: now + TURN_MS });
    else if (now > turn.endsAt) this.fail(turn, now);
  }

  private nextRound(turn: Turn, contenders: readonly Contender[], free: Charge, now: number): void {
    const { hopelessSince = now } = turn;
    turn.hopelessSince = undefined;
    const winner = contenders.find(({ id }) => id === turn.winner);
    if (!winner || winner.standing === 'keeps' || now < turn.nextRoundAt) return;
    if (winner.standing === 'contends' && fitsIn(winner.needs, free)) return;
    const settlement = settle(contenders, free, turn.winner);
    if (settlement) this.order(turn, settlement, now);
    // While a gang's pods are coming or going, the quota may yet have more to give.
    else if ([...this.seats.values()].every(({ gang }) => gang.isSettled || gang.missing === 0)) {
      // One look proves nothing: a quota's usage and the pods that cause it are seen at different times.
      if (now - hopelessSince >= ROUND_MS) this.fail(turn, now);
      else turn.hopelessSince = hopelessSince;
    }
  }

  private order(turn: Turn, { winner, lacks, gifts }: Settlement, now: number): void {
    const why = { winner: winner.id, winnerName: winner.name, key: firstKeyOf(lacks) ?? '' };
    for (const order of turn.orders.values()) order.offers = [];
    for (const donor of new Set(gifts.map((gift) => gift.donor))) {
      const offers = gifts.filter((gift) => gift.donor === donor).map(({ offer }) => offer);
      const seat = this.seats.get(donor.id);
      // Without its pods it looks like any short gang, and would take the quota back.
      if (donor.standing === 'yields' && (donor.lacksNodes || seat?.gang.missing === 0 || seat?.roomSince))
        this.pause(donor.id, now);
      turn.orders.set(donor.id, { ...why, offers });
      seat?.wake();
    }
    if (gifts.some(({ offer }) => !offer.job)) turn.deletions++;
    turn.nextRoundAt = now + backoffMs(turn.deletions + 1, ROUND_MS, TURN_MS);
    this.seats.get(winner.id)?.wake();
  }

  private withPatience(contender: Contender, free: Charge, now: number): Contender {
    const seat = this.seats.get(contender.id);
    if (!seat || contender.standing !== 'contends') return contender;
    if (!fitsIn(contender.needs, free)) seat.roomSince = undefined;
    const isIdle = now - (seat.roomSince ?? now) > TURN_MS || now < (seat.pause?.until ?? 0);
    return isIdle ? { ...contender, standing: 'yields' } : contender;
  }

  /** Shares out what is free by rank. If all that fit were woken, each would get a part, and none its quorum. */
  private serve(contenders: readonly Contender[], free: Charge, now: number): void {
    const before = this.served;
    this.served = new Set();
    let room = free;
    const isActive = ({ standing }: Contender): number => Number(standing === 'contends');
    for (const gang of contenders.toSorted((a, b) => isActive(b) - isActive(a) || byRank(a, b))) {
      const seat = this.seats.get(gang.id);
      if (!seat || gang.standing === 'keeps' || !fitsIn(gang.needs, room)) continue;
      if ((this.winner ?? gang.id) !== gang.id) continue;
      this.served.add(gang.id);
      if (isActive(gang)) {
        room = less(room, gang.needs);
        seat.roomSince ??= now;
      }
      if (!before.has(gang.id) && (isActive(gang) || seat.pause)) seat.wake();
    }
  }

  /** A gang of higher rank may be about to contend too. */
  private isTooEarly(winner: Contender, contenders: readonly Contender[], now: number): boolean {
    if (now > (this.seats.get(winner.id)?.gang.since ?? 0) + GRACE_MS) return false;
    return contenders.some((each) => {
      const gang = this.seats.get(each.id)?.gang;
      return gang && !gang.isSettled && gang.missing > 0 && byRank(each, winner) < 0;
    });
  }

  private pause(id: string, now: number): void {
    const seat = this.seats.get(id);
    if (!seat || now < (seat.pause?.until ?? 0)) return;
    const count = (seat.pause?.count ?? 0) + 1;
    seat.pause = { count, until: now + backoffMs(count, FIRST_PAUSE_MS, MAX_PAUSE_MS) };
  }

  private fail(turn: Turn, now: number): void {
    this.pause(turn.winner, now);
    this.end(turn);
  }

  private end({ orders }: Turn): void {
    this.turn = undefined;
    for (const id of orders.keys()) this.seats.get(id)?.wake();
  }
}

function newTurn(winner: string, now: number): Turn {
  const times = { startedAt: now, endsAt: now + TURN_MS, nextRoundAt: now + ROUND_MS };
  return { winner, ...times, missing: Infinity, deletions: 0, orders: new Map() };
}

/** All of the quotas that a pod's cost depends on. */
function termsOf(quotas: readonly ResourceQuota[]): string {
  return JSON.stringify(quotas.map(({ metadata, spec, status }) => [metadata.name, spec, status?.hard]));
}

function priced(seat: Seat, quotas: readonly ResourceQuota[], terms: string): Contender {
  if (seat.priced?.terms !== terms) seat.priced = { terms, contender: contenderOf(seat.gang, quotas) };
  return seat.priced.contender;
}
