// One walk down the line. It plans only for the gangs that a change concerns, and stops when its time is up.
import { isDeepStrictEqual } from 'node:util';
import { keyOf } from '@tutti/kube';
import type { PendingPod } from '../cluster/occupant.ts';
import type { ClusterView } from '../cluster/view.ts';
import { assess, type Decision } from './assess.ts';
import { concernOf } from './concern.ts';
import { Earmarker } from './earmarker.ts';
import { type Entry, isStuck } from './entry.ts';
import { type Line, REFUSED_MS, TURN_MS } from './line.ts';
import { Outlooks } from './outlooks.ts';
import type { Planner } from './planner.ts';
import {
  advance,
  isGivenUp,
  MAX_TRIES,
  nextLookAt,
  type Reservation,
  reservationOf,
  RETRY_MS,
} from './reservation.ts';
import { OUTDATED } from './rewording.ts';
import { dueRetry, nextRetry } from './search-retry.ts';
import type { Nodes, Verdict } from './verdict.ts';

export interface PassInput {
  view: ClusterView;
  pending: ReadonlyMap<string, PendingPod>;
  /** The uids of the pending pods that were waited for in vain. The pass adds to them. */
  overdue: Set<string>;
  planner: Planner;
  now: number;
  /** Asked before each piece of work, with the place in the line that the pass has reached. */
  isTimeUp(place: number): boolean;
  /** Runs one assessment. */
  measure<T>(work: () => T): T;
  onError(error: unknown, id: string): void;
}

export interface PassResult {
  /** The place at which time ran out. The next pass starts at the head again, since the cluster will have changed. */
  stoppedAt?: number;
  /** When a pass is due, if no change comes first. */
  nextAt: number;
  /** The gangs whose reconciles are to be woken. */
  woken: Set<Entry>;
  hasPassedOver: boolean;
}

export class Pass {
  private readonly result: PassResult = { nextAt: Infinity, woken: new Set(), hasPassedOver: false };
  private cached?: Outlooks;
  private place = 0;
  private readonly earmarker: Earmarker;

  constructor(
    private readonly line: Line,
    private readonly input: PassInput,
  ) {
    this.earmarker = new Earmarker(line, input.planner, () => this.outlooks);
  }

  run(): PassResult {
    const { line, input, result } = this;
    line.supplies.update(input.view);
    this.keepDeadlines();
    const seenByAll = line.forgotten + line.changes.length;
    for (const entry of [...line.order]) {
      if (entry.passedOverUntil !== undefined) this.dueAt(entry.passedOverUntil);
      else if (!this.visit(entry)) return { ...result, stoppedAt: this.place };
      this.place += 1;
    }
    line.forget(seenByAll);
    if (line.changes.length > 0) this.dueAt(input.now);
    this.dueAt(line.rewording.dueAt);
    return result;
  }

  private get outlooks(): Outlooks {
    const { entries, inFlight, bookings, supplies } = this.line;
    const { view, pending, planner, now } = this.input;
    return (this.cached ??= new Outlooks({
      view,
      pending,
      entries,
      inFlight,
      bookings,
      supplies,
      planner,
      now,
    }));
  }

  private dueAt(time: number | undefined): void {
    this.result.nextAt = Math.min(this.result.nextAt, time ?? Infinity);
  }

  private keepDeadlines(): void {
    const { line } = this;
    const { view, now } = this.input;
    const { changes, nextAt } = line.inFlight.expire(view, now);
    for (const change of changes) line.log(change);
    this.dueAt(nextAt);
    for (const entry of [...line.bookings.reserving]) {
      // A large gang's reconcile takes long, but its nominations keep coming.
      const { gated = [], missing = 0 } = entry.reservation ?? {};
      const isAtWork = gated.filter((member) => !line.inFlight.isShown(member)).length < missing;
      if (isAtWork && entry.askedAt !== undefined) entry.askedAt = now;
      if (now < (entry.askedAt ?? Infinity) + TURN_MS) continue;
      line.passOver(entry, Infinity);
      this.result.hasPassedOver = true;
    }
    if (now >= line.rewording.dueAt)
      for (const entry of line.rewording.round(line.order, now)) entry.isDirty = true;
    for (const entry of line.order.filter(({ passedOverUntil = Infinity }) => passedOverUntil <= now))
      line.setPassedOver(entry, undefined);
  }

  /** False if time ran out. */
  private visit(entry: Entry): boolean {
    try {
      // Its victims are booked as leaving, so it would find nothing more to evict.
      if (entry.verdict?.step !== 'preempt') {
        if (!this.catchUp(entry) || (entry.isDirty && !this.decide(entry))) return false;
        if (entry.reservation && !this.proceed(entry, entry.reservation)) return false;
      }
    } catch (error) {
      this.fail(entry, error);
    }
    if (entry.reservation && entry.askedAt !== undefined) this.dueAt(entry.askedAt + TURN_MS);
    return true;
  }

  /** Finds out whether anything has happened that concerns the gang. */
  private catchUp(entry: Entry): boolean {
    const { changes, forgotten } = this.line;
    const { decision, cannotNominateUntil } = entry;
    const until = cannotNominateUntil ?? (decision?.is === 'awaiting' ? decision.until : undefined);
    if (until !== undefined && until <= this.input.now) {
      entry.cannotNominateUntil = undefined;
      entry.isDirty = true;
    } else this.dueAt(until);
    if (dueRetry(entry.retry, this.input.now)) entry.isDirty = true;
    else this.dueAt(entry.retry?.at);

    const first = Math.max(entry.seen - forgotten, 0);
    if (!entry.isDirty && decision && first < changes.length) {
      if (changes.length - first > MANY_CHANGES && this.input.isTimeUp(this.place)) return false;
      const concern = concernOf(entry, decision, changes, first, () => this.outlooks.roomsOf(entry));
      if (concern === 'assess') entry.isDirty = true;
      else if (concern) this.earmarker.extend(entry, concern.wanted);
    }
    entry.seen = forgotten + changes.length;
    return true;
  }

  private decide(entry: Entry): boolean {
    const { input, line } = this;
    const held = entry.reservation?.nodes ?? (entry.decision ? undefined : this.nominationsOf(entry));
    for (;;) {
      if (input.isTimeUp(this.place)) return false;
      const history = {
        held: held && ofMembers(held, entry),
        isRenewed: entry.isRenewed,
        mayNominate: entry.cannotNominateUntil === undefined,
        hasEvicted: entry.told.preempt > 0,
        previous: entry.decision,
        retry: dueRetry(entry.retry, input.now),
        hasEarmark: entry.earmark !== undefined,
      };
      const decision = input.measure(() =>
        assess(entry.candidate, history, this.outlooks.of(entry), input.planner),
      );
      const isNew = decision.is !== 'held' && !isDeepStrictEqual(decision.nodes, held);
      const objection = isNew
        ? this.earmarker.askAhead(entry, decision.nodes, () => input.isTimeUp(this.place))
        : 'none';
      if (objection === 'time is up') return false;
      if (objection === 'earmarked') continue;
      this.adopt(entry, decision);
      entry.seen = line.forgotten + line.changes.length;
      return true;
    }
  }

  /** What an earlier manager reserved. */
  private nominationsOf({ candidate }: Entry): Nodes | undefined {
    const shown = candidate.members.flatMap(({ metadata }) => {
      const { uid, node = '' } = this.line.inFlight.nominated.get(keyOf(metadata)) ?? {};
      return uid === metadata.uid ? [[uid, node] as const] : [];
    });
    return shown.length > 0 ? new Map(shown) : undefined;
  }

  private adopt(entry: Entry, decision: Decision): void {
    const { line } = this;
    const { reservation, isRenewed } = entry;
    const wasStuck = isStuck(entry);
    Object.assign(entry, { decision, isDirty: false, isRenewed: false, assessedAt: this.input.now });
    entry.version = line.rewording.versionOf(entry);
    this.earmarker.set(entry, decision.is === 'held' ? decision.earmark : undefined);
    entry.retry =
      decision.is === 'held' && decision.isCutShort ? nextRetry(entry.retry, this.input.now) : undefined;
    this.dueAt(decision.is === 'awaiting' ? decision.until : entry.retry?.at);
    if (decision.is !== 'held' && !isRenewed && isDeepStrictEqual(decision.nodes, reservation?.nodes)) return;

    if (reservation || decision.is !== 'held') this.cached = undefined;
    line.unreserve(entry);
    if (decision.is === 'held') {
      entry.told = { preempt: 0, release: 0, at: -Infinity };
      this.say(entry, { step: 'hold', ...decision.cause, lacksNodes: decision.lacksNodes });
      // A new message may have to wait, but the next gang of its group need not.
      if (isStuck(entry) && !wasStuck) this.ask(entry);
    } else line.bookings.reserve(entry, reservationOf(entry.candidate, decision.nodes));
  }

  /** Takes a reservation one step towards a release or a preemption. */
  private proceed(entry: Entry, before: Reservation): boolean {
    const { line } = this;
    const { now, pending, overdue } = this.input;
    const isShown = line.inFlight.isShown.bind(line.inFlight);
    const reservation = advance(before, { now, pending, isShown, isOverdue: ({ uid }) => overdue.has(uid) });
    entry.reservation = reservation;
    const { decision } = entry;
    if (!decision || decision.is === 'held') return true;

    if (isGivenUp(reservation) && decision.is !== 'fitting') {
      // Without nominations, the victims' replacements would take the room back.
      entry.cannotNominateUntil = now + REFUSED_MS;
      this.dueAt(entry.cannotNominateUntil);
      return this.decideAgain(entry);
    }
    if (reservation.isSettled && !before.isSettled) {
      for (const { uid } of reservation.scheduler?.untried ?? []) overdue.add(uid);
      // The last look before the step that cannot be undone.
      return this.decideAgain(entry);
    }
    if (reservation.isSettled && decision.is === 'evicting' && entry.told.preempt > MAX_TRIES) {
      line.refuse(entry, 'preemption', now);
      this.cached = undefined;
      this.result.woken.add(entry);
      this.dueAt(now);
      return true;
    }
    this.say(entry, verdictOf(decision, reservation));
    if (entry.verdict?.step === 'preempt') {
      line.inFlight.evict(entry.verdict.victims, now);
      this.cached = undefined;
    }
    this.dueAt(nextLookAt(reservation, now));
    if (entry.verdict?.step === 'release') this.askAgain(entry, entry.told.at);
    else if (!reservation.scheduler) this.askAgain(entry, reservation.triedAt);
    return true;
  }

  private decideAgain(entry: Entry): boolean {
    entry.isDirty = true;
    return this.decide(entry) && (!entry.reservation || this.proceed(entry, entry.reservation));
  }

  /** A write that was dropped without an error brings on no reconcile. */
  private askAgain(entry: Entry, triedAt: number): void {
    if (entry.askedAt !== undefined) return;
    if (this.input.now < triedAt + RETRY_MS) this.dueAt(triedAt + RETRY_MS);
    else this.ask(entry);
  }

  private ask(entry: Entry): void {
    this.result.woken.add(entry);
    entry.askedAt = entry.reservation ? (entry.askedAt ?? this.input.now) : undefined;
  }

  private say(entry: Entry, verdict: Verdict): void {
    const before = entry.verdict;
    if (isDeepStrictEqual(before, verdict)) return;
    const isReworded = isDeepStrictEqual({ ...before, message: '' }, { ...verdict, message: '' });
    if (isReworded && !this.line.rewording.mayWrite(this.input.now)) {
      entry.version = OUTDATED;
      return;
    }
    entry.verdict = verdict;
    this.ask(entry);
  }

  /** One gang that the planner cannot cope with harms no other. */
  private fail(entry: Entry, error: unknown): void {
    this.input.onError(error, entry.candidate.id);
    this.line.unreserve(entry);
    this.earmarker.set(entry, undefined);
    this.cached = undefined;
    const cause = {
      reason: 'AdmissionFailed',
      message: "its placement could not be planned: see the manager's log",
    };
    const until = this.input.now + REFUSED_MS;
    Object.assign(entry, { decision: undefined, passedOverUntil: until });
    this.dueAt(until);
    this.say(entry, { step: 'hold', ...cause, lacksNodes: false });
  }
}

/** Fewer are checked in less time than it takes to read the clock. */
const MANY_CHANGES = 16;

function ofMembers(nodes: Nodes, { candidate, isRenewed }: Entry): Nodes {
  if (!isRenewed) return nodes;
  const members = new Set(candidate.members.map(({ metadata }) => metadata.uid));
  return new Map([...nodes].filter(([uid]) => members.has(uid)));
}

function verdictOf(decision: Exclude<Decision, { is: 'held' }>, { nodes, isSettled }: Reservation): Verdict {
  if (decision.is === 'awaiting')
    return { step: 'reserve', nodes, ...decision.cause, lacksNodes: decision.lacksNodes };
  if (!isSettled)
    return { step: 'reserve', nodes, reason: 'Reserving', message: 'reserving room on the planned nodes' };
  return decision.is === 'fitting'
    ? { step: 'release', nodes, unjudged: decision.unjudged }
    : { step: 'preempt', nodes, victims: decision.victims };
}
