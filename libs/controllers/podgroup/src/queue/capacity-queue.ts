import type { Labels, Pod } from '@tutti/kube';
import { LOGGER, type Logger } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { Gangs } from '../admission/gangs.ts';
import { ClusterCache } from '../cluster/cache.ts';
import type { PendingPod } from '../cluster/occupant.ts';
import type { ClusterChange } from '../cluster/view.ts';
import { ClaimFilters } from '../placement/claims/claim-filters.ts';
import { dueForRelease, nodeSelectorFor } from '../placement/release.ts';
import type { PlacementRequest } from '../placement/request.ts';
import { Preemption } from '../preemption/preemption.ts';
import { isDefenceless } from './assess.ts';
import { Calm } from './calm.ts';
import { mustKeepRoom } from './entry.ts';
import { InFlight } from './in-flight.ts';
import { Line } from './line.ts';
import { Outlooks } from './outlooks.ts';
import { Pass } from './pass.ts';
import { placerWith, type Planner } from './planner.ts';
import type { Candidate, Queue, Turn } from './verdict.ts';

/** A pass waits for this long after a change, so that a burst of them costs one. */
const PAUSE_MS = 20;
/** A pass yields to the event loop after this long, if it has got further than the last one, and else after that. */
const [SLICE_MS, MAX_SLICE_MS] = [20, 200];
const RETRY_MS = 5_000;
/** Nothing reconciles a group that has gone with its CRD, so the line is compared with the caches now and then. */
const AUDIT_MS = 5 * 60_000;

/** One queue for the whole cluster and both APIs, passed over outside any reconcile. */
@injectable()
export class CapacityQueue implements Queue {
  private readonly planner: Planner;
  private readonly overdue = new Set<string>();
  private line?: Line;
  private calm?: Calm;
  /** The lowest priority of the pods that the scheduler has refused since the last pass. */
  private lowestRefused = Infinity;
  private stoppedAt = -1;
  private auditedAt = 0;
  private timer?: NodeJS.Timeout;
  private dueAt = Infinity;

  constructor(
    @inject(ClusterCache) private readonly cluster: ClusterCache,
    @inject(ClaimFilters) private readonly claims: Pick<ClaimFilters, 'all' | 'onceEnded' | 'subscribe'>,
    @inject(Preemption) preemption: Pick<Preemption, 'plan' | 'gangsBeside'>,
    @inject(Gangs) private readonly gangs: Pick<Gangs, 'candidates'>,
    @inject(LOGGER) private readonly log: Pick<Logger, 'error'>,
  ) {
    this.planner = {
      now: placerWith(claims.all),
      later: placerWith(claims.onceEnded),
      preempt: (candidate, view) => preemption.plan(candidate, view),
      gangsBeside: (occupant) => preemption.gangsBeside(occupant),
      mayUseDevices: (pod, view) =>
        claims.all
          .map((filter) => filter.open(view))
          .some((ledger) => ledger.serves !== undefined && ledger.needsOf(pod) !== undefined),
    };
  }

  consult(id: string, candidates: readonly Candidate[], wake: () => void): Turn | undefined {
    if (!this.line && candidates.length === 0) return undefined;
    const line = this.line ?? this.start();
    const entries = line.putGroup(candidates);
    const hasLeft = line.keepOnly(id, entries);
    const turns = entries.map((entry): Turn => {
      entry.wake = wake;
      const { candidate } = entry;
      return { candidate, verdict: line.tell(entry, Date.now()), isOvertaking: candidate !== candidates[0] };
    });
    if (hasLeft || entries.some(({ isDirty, reservation }) => isDirty || reservation)) this.stir();
    const acting = entries.findIndex((entry) => entry.reservation ?? mustKeepRoom(entry));
    if (acting >= 0) return turns[acting];
    const [first, ...later] = turns;
    const alsoHeld = later.map(({ verdict }) => verdict).findLast((verdict) => verdict?.step === 'hold');
    return first && { ...first, alsoHeld };
  }

  nodeSelectorFor(pod: Pod, gang: Pick<PlacementRequest, 'members' | 'bound' | 'topology'>): Labels {
    return nodeSelectorFor(pod, gang, this.cluster.view());
  }

  dueForRelease(
    pods: readonly Pod[],
    gang: Pick<PlacementRequest, 'members' | 'bound' | 'topology'>,
  ): readonly Pod[] {
    return dueForRelease(pods, gang, this.cluster.view());
  }

  /** Only a leader reconciles. It starts with all the gangs, so that the order is right before each has asked. */
  private start(): Line {
    const line = (this.line = new Line(new InFlight(this.cluster.view())));
    const observe = (change: ClusterChange): void => {
      line.observe(change, Date.now());
      if (line.order.length > 0) this.schedule(PAUSE_MS);
    };
    this.cluster.subscribe(observe);
    this.claims.subscribe(observe);
    this.cluster.subscribeToPending((before, after) => this.observePending(before, after));
    this.auditedAt = Date.now();
    // Which of two gangs came first within a second is not stored, but their members' versions mostly tell.
    const versionOf = ({ members }: Candidate): number =>
      members.reduce(
        (least, { metadata }) => Math.min(least, Number(metadata.resourceVersion) || 0),
        Infinity,
      );
    const candidates = this.gangs
      .candidates()
      .map((candidate) => ({ candidate, version: versionOf(candidate) }));
    for (const { candidate } of candidates.sort((a, b) => a.version - b.version)) line.put(candidate);
    return line;
  }

  private observePending(before: PendingPod | undefined, after: PendingPod | undefined): void {
    if (before && !after) this.overdue.delete(before.uid);
    if (!after?.isTried || before?.isTried || !this.line?.order.length) return;
    this.lowestRefused = Math.min(this.lowestRefused, after.priority);
    this.stir();
  }

  /** Brings on a whole pass. */
  private stir(): void {
    this.calm = undefined;
    this.schedule(PAUSE_MS);
  }

  private schedule(ms: number): void {
    if (this.dueAt <= Date.now() + ms) return;
    clearTimeout(this.timer);
    this.dueAt = Date.now() + ms;
    this.timer = setTimeout(() => {
      this.dueAt = Infinity;
      try {
        if (this.line && !this.staysCalm(this.line)) this.pass(this.line);
      } catch (error) {
        this.log.error({ err: error }, 'The pass over the waiting gangs failed; retrying');
        this.schedule(RETRY_MS);
      }
    }, ms).unref();
  }

  private staysCalm(line: Line): boolean {
    const { calm, planner } = this;
    if (!calm) return false;
    // If a hint throws, the next try is a pass, which finds out whose it was.
    this.calm = undefined;
    const [view, pending, now] = [this.cluster.view(), this.cluster.pendingPods(), Date.now()];
    const { entries, inFlight, bookings, supplies } = line;
    supplies.update(view);
    if (
      !calm.absorbs(now, new Outlooks({ view, pending, entries, inFlight, bookings, supplies, planner, now }))
    )
      return false;
    this.calm = calm;
    this.schedule(Math.min(calm.until, line.rewording.dueAt) - now);
    return true;
  }

  private pass(line: Line): void {
    const [now, start] = [Date.now(), performance.now()];
    this.alertDefenceless(line);
    let hasWorked = false;
    const { stoppedAt, nextAt, woken, hasPassedOver } = new Pass(line, {
      view: this.cluster.view(),
      pending: this.cluster.pendingPods(),
      overdue: this.overdue,
      planner: this.planner,
      now,
      isTimeUp: (place) => {
        const isUp =
          hasWorked && performance.now() - start > (place > this.stoppedAt ? SLICE_MS : MAX_SLICE_MS);
        hasWorked = true;
        return isUp;
      },
      measure: (work) => {
        const before = performance.now();
        const result = work();
        line.rewording.spent(performance.now() - before);
        return result;
      },
      onError: (error, id) =>
        this.log.error({ err: error, group: id }, 'Planning for a gang failed; retrying'),
    }).run();
    this.stoppedAt = stoppedAt ?? -1;
    const isAtRest =
      stoppedAt === undefined && line.changes.length === 0 && line.bookings.reserving.size === 0;
    if (isAtRest) this.calm = new Calm(line, Math.min(nextAt, now + AUDIT_MS));
    for (const { wake } of woken) wake?.();
    if (hasPassedOver || now >= this.auditedAt + AUDIT_MS) this.audit(line, now);
    if (stoppedAt !== undefined) this.schedule(0);
    else if (line.order.length > 0)
      this.schedule(Math.max(Math.min(nextAt - Date.now(), AUDIT_MS), PAUSE_MS));
  }

  /**
   * A refused pod of lower priority would take the next room that comes free. Or it is kept out by a nomination, and
   * its gang cannot end without it.
   */
  private alertDefenceless(line: Line): void {
    for (const entry of line.order) {
      const { candidate, decision } = entry;
      if (candidate.priority < this.lowestRefused) break;
      const isExposed =
        decision?.is === 'held' && decision.keepsPlace && candidate.priority > this.lowestRefused;
      if ((isExposed || decision?.is === 'awaiting') && isDefenceless(candidate)) entry.isDirty = true;
    }
    this.lowestRefused = Infinity;
  }

  private audit(line: Line, now: number): void {
    this.auditedAt = now;
    line.supplies.keepOnly(new Set(line.order.map(({ decision }) => decision?.bottleneck?.supply)));
    if (line.order.length === 0) return;
    const known = new Set(this.gangs.candidates().map(({ id }) => id));
    for (const [id, [first]] of line.entries) {
      if (known.has(id)) continue;
      line.keepOnly(id, []);
      first?.wake?.();
      this.stir();
    }
  }
}
