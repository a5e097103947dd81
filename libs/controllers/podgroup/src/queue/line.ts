// The waiting gangs in their order, and what their reconciles have been told. It reads no clock.
import type { ClusterChange } from '../cluster/view.ts';
import { Bookings } from './bookings.ts';
import { byTurn, type Entry, entryOf, isSameGang, isStuck, mustKeepRoom } from './entry.ts';
import { asFixed, type InFlight } from './in-flight.ts';
import { afterTry, MAX_TRIES, RETRY_MS } from './reservation.ts';
import { Rewording } from './rewording.ts';
import { Supplies } from './supply.ts';
import type { Candidate, Verdict } from './verdict.ts';

/** How long a gang's turn waits for its reconcile, which may be stuck on a request. */
export const TURN_MS = 5_000;
/** How long a gang is left out after its writes were refused. */
export const REFUSED_MS = 30_000;
/** Beyond this, assessing every gang is cheaper than asking each about each change. */
const MAX_CHANGES = 20_000;

export interface LoggedChange {
  change: ClusterChange;
  /** It concerns only the gangs behind this one. */
  behind?: Entry;
}

export class Line {
  /** By group. */
  readonly entries = new Map<string, readonly Entry[]>();
  readonly order: Entry[] = [];
  readonly rewording = new Rewording();
  readonly supplies = new Supplies();
  readonly bookings = new Bookings((change, behind) => this.log(change, behind));
  /** The changes that some gang has not been checked against. `forgotten` came before them. */
  readonly changes: LoggedChange[] = [];
  forgotten = 0;
  /** By namespace, its gangs that are passed over. */
  private readonly stalled = new Map<string | undefined, Set<Entry>>();
  private serial = 0;

  constructor(readonly inFlight: InFlight) {}

  /** Adds a gang, or brings it up to date. */
  put(candidate: Candidate): Entry {
    const known = this.find(candidate);
    if (known) return this.update(known, candidate);
    const entry = entryOf(candidate, this.serial++, this.stalled.has(candidate.group.namespace));
    this.entries.set(candidate.id, [...(this.entries.get(candidate.id) ?? []), entry]);
    this.order.splice(this.placeOf(entry), 0, entry);
    return entry;
  }

  /**
   * A reconcile acts for one gang, so of a group's gangs only one is to reserve room. This puts those up to that one,
   * which is the first that has a reservation, or else the first that is not stuck.
   */
  putGroup(candidates: readonly Candidate[]): Entry[] {
    const known = candidates.map((candidate) => this.find(candidate));
    const keeper = known.findIndex((entry) => entry && mustKeepRoom(entry));
    const reserving = keeper >= 0 ? keeper : known.findIndex((entry) => entry?.reservation);
    const last = reserving >= 0 ? reserving : known.findIndex((entry) => !entry || !isStuck(entry));
    return candidates.slice(0, last >= 0 ? last + 1 : undefined).flatMap((candidate, index) => {
      const entry = known[index];
      return index < keeper && !(entry && isStuck(entry)) ? [] : this.put(candidate);
    });
  }

  /** Removes a group's other gangs. False if it had none. */
  keepOnly(id: string, kept: readonly Entry[]): boolean {
    const others = this.entries.get(id)?.filter((entry) => !kept.includes(entry)) ?? [];
    for (const entry of others) {
      if (entry.verdict?.step === 'release' && entry.told.release > 0) this.bookings.handOver(entry);
      this.withdraw(entry);
      this.setPassedOver(entry, undefined);
      this.order.splice(this.placeOf(entry), 1);
    }
    if (kept.length > 0) this.entries.set(id, kept);
    else this.entries.delete(id);
    return others.length > 0;
  }

  /** Gives a reconcile its verdict, and counts that as a try. */
  tell(entry: Entry, now: number): Verdict | undefined {
    entry.askedAt = undefined;
    if (entry.passedOverUntil === Infinity) this.setPassedOver(entry, undefined);
    const { verdict, reservation, told } = entry;
    if (!verdict || !reservation) return verdict;
    if (verdict.step === 'reserve') entry.reservation = afterTry(reservation, now);
    if (verdict.step === 'preempt') {
      told.preempt += 1;
      told.at = now;
      this.inFlight.evict(verdict.victims, now);
      entry.verdict = undefined;
      entry.isDirty = true;
    }
    if (verdict.step === 'release' && now >= told.at + RETRY_MS) {
      if (told.release > MAX_TRIES) return this.refuse(entry, 'admission', now);
      told.release += 1;
      told.at = now;
    }
    if (verdict.step === 'release') {
      told.release ||= 1;
      this.inFlight.release(reservation.members, now);
    }
    return verdict;
  }

  /** Leaves out for a while a gang whose writes have no effect, so that it does not keep the room. */
  refuse(entry: Entry, what: string, now: number): Verdict {
    this.passOver(entry, now + REFUSED_MS);
    const message = `its ${what} could not be written, so other gangs go first for a while`;
    return (entry.verdict = { step: 'hold', reason: 'Queued', message, lacksNodes: false });
  }

  passOver(entry: Entry, until: number): void {
    this.withdraw(entry);
    Object.assign(entry, { verdict: undefined, decision: undefined, askedAt: undefined, isRenewed: true });
    entry.told = { preempt: 0, release: 0, at: -Infinity };
    this.setPassedOver(entry, until);
  }

  setPassedOver(entry: Entry, until: number | undefined): void {
    if (entry.passedOverUntil === until) return;
    entry.passedOverUntil = until;
    entry.isDirty = true;
    const { namespace } = entry.candidate.group;
    const stalled = this.stalled.get(namespace) ?? new Set();
    if (until === undefined) stalled.delete(entry);
    else stalled.add(entry);
    const isLast = stalled.size > 0;
    if (isLast) this.stalled.set(namespace, stalled);
    else this.stalled.delete(namespace);
    if (isLast === entry.isLast) return;
    for (const each of this.order.filter(({ candidate }) => candidate.group.namespace === namespace)) {
      this.earmarkAnew(each);
      each.isLast = isLast;
    }
    this.order.sort(byTurn);
  }

  /** Gives up a gang's reservation, with all that rested on it. */
  unreserve(entry: Entry): void {
    this.retract(entry);
    for (const { key } of entry.reservation?.members ?? []) this.inFlight.released.delete(key);
    this.bookings.reserve(entry, undefined);
  }

  observe(change: ClusterChange, now: number): void {
    this.inFlight.note(change);
    this.supplies.note(change);
    if (this.order.length === 0) return;
    this.rewording.note(change, now);
    if (change.of === 'occupant') {
      const [before, after] = [change.before, change.after].map((each) => each && asFixed(each, now));
      this.log({ of: 'occupant', before, after });
    } else this.log(change);
  }

  log(change: ClusterChange, behind?: Entry): void {
    this.changes.push({ change, behind });
    if (this.changes.length <= MAX_CHANGES) return;
    for (const entry of this.order) entry.isDirty = true;
    this.forget(this.forgotten + this.changes.length);
  }

  /** Call it once every gang has been checked against this many changes. */
  forget(count: number): void {
    this.changes.splice(0, count - this.forgotten);
    this.forgotten = Math.max(this.forgotten, count);
  }

  private find({ id, gang, group }: Candidate): Entry | undefined {
    return this.entries
      .get(id)
      ?.find(({ candidate }) => candidate.gang === gang && candidate.group.uid === group.uid);
  }

  private update(entry: Entry, candidate: Candidate): Entry {
    const before = entry.candidate;
    if (before.priority !== candidate.priority || before.arrival !== candidate.arrival) {
      this.earmarkAnew(entry);
      this.order.splice(this.placeOf(entry), 1);
      entry.candidate = candidate;
      this.order.splice(this.placeOf(entry), 0, entry);
    }
    entry.candidate = candidate;
    if (isSameGang(before, candidate)) return entry;
    entry.isDirty = entry.isRenewed = true;
    this.retract(entry);
    return entry;
  }

  /** An earmark is filed by its gang's place, so it must go before that changes. */
  private earmarkAnew(entry: Entry): void {
    const members = [...(entry.earmark?.values() ?? [])].flatMap((each) => each.members);
    this.bookings.earmark(entry, undefined);
    for (const before of members) this.log({ of: 'occupant', before });
    entry.isDirty = true;
  }

  private withdraw(entry: Entry): void {
    this.unreserve(entry);
    this.bookings.earmark(entry, undefined);
  }

  /** Takes back a verdict that cannot be undone once it is acted on. */
  private retract(entry: Entry): void {
    if (entry.verdict?.step === 'preempt') this.inFlight.spare(entry.verdict.victims);
    if (entry.verdict?.step === 'preempt' || entry.verdict?.step === 'release') entry.verdict = undefined;
  }

  /** By binary search. */
  private placeOf(entry: Entry): number {
    let [low, high] = [0, this.order.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (byTurn(this.order[middle] ?? entry, entry) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
