import type { Pod } from '@tutti/kube';
import {
  EventRecorder,
  isPodLive,
  listOf,
  type Problem,
  type ReconcileContext,
  slowStartOf,
  soonest,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { RetirementMetrics } from '../metrics.ts';
import type { Blockers, DaskCluster, GroupReport } from '../model.ts';
import type { WorkerSet } from '../runners.ts';
import { type Contact, SchedulerContact } from '../scheduler/contact.ts';
import { type RetireCalls, SchedulerSessions } from '../scheduler/session.ts';
import { type GroupPlan, type GroupState, needsScheduler, planGroup, safeToRetire } from './plan.ts';
import { POLL_MS } from './removal.ts';

/** A retirement that was cancelled may have gone through all the same, so the scheduler is asked for this much longer. */
const RECHECK_AFTER_CALL_MS = 5 * POLL_MS;

export interface ObservedGroup extends Omit<GroupState, 'scheduler' | 'now'>, Blockers {
  set: WorkerSet;
}

/** Carries out the plans of a cluster's worker groups. */
@injectable()
export class WorkerSync {
  constructor(
    @inject(SchedulerContact) private readonly contact: SchedulerContact,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  /** Scales and rolls all groups together, since the scheduler takes one retirement at a time. */
  async sync(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    observed: readonly ObservedGroup[],
  ): Promise<GroupReport[]> {
    const now = Date.now();
    const calls = this.sessions.find(cluster.owner)?.calls ?? {};
    const workerPods = observed.flatMap(({ pods }) => pods);
    const { view, endpoint }: Contact =
      isRecent(calls, now) || observed.some((group) => needsScheduler({ ...group, now }))
        ? await this.contact.listWorkers(context, cluster, schedulerPods, workerPods)
        : { view: { state: 'unasked' } };
    const planned = observed.map((group) => ({
      ...group,
      plan: planGroup({ ...group, scheduler: view, now: Date.now() }),
    }));

    for (const each of planned) {
      const problem = await this.remove(each.set, each.plan);
      each.problem ??= problem;
    }
    const plans = planned.map(({ plan }) => plan);
    const session = this.sessions.find(cluster.owner);
    if (plans.filter((plan) => this.announce(plan)).length > 0) session?.resetBackoff();
    // A call that ended while the workers were being listed has made that list stale. A worker that is restarted when
    // it exits soon joins again, so the end of a call starts the next pass at once.
    if (endpoint && view.state === 'answering' && view.calls === session?.calls)
      session.retire(endpoint, safeToRetire(plans), context.wake);

    const reports: GroupReport[] = [];
    for (const { group, set, plan, problem, warning } of planned) {
      const grown = await set.grow(plan);
      const slow = slowStartOf(set.pods, Date.now());
      const diagnosis = cluster.diagnose?.(set.pods.filter(isPodLive), group.container);
      reports.push({
        ...plan.report,
        ...grown,
        problem: problem ?? grown.problem,
        warning: diagnosis ?? plan.report.warning ?? grown.warning ?? warning ?? slow.problem,
        requeueAfterMs: soonest([plan.report.requeueAfterMs, grown.requeueAfterMs, slow.dueInMs]),
      });
    }
    return reports;
  }

  /** Carries out a plan's removals, and tells of them in metrics and Events. */
  private async remove(set: WorkerSet, plan: GroupPlan): Promise<Problem | undefined> {
    const forced: string[] = [];
    try {
      return await set.remove(plan, (pod) => {
        const outcome = plan.outcomes.get(pod);
        if (outcome) this.retirements.count(outcome);
        if (outcome === 'forced') forced.push(pod.metadata.name);
      });
    } finally {
      if (forced.length > 0) {
        const message = `Deleted ${listed(forced.sort())} unretired, because the deadline has passed. Results held only there are lost`;
        this.events.warning(plan.report.group.owner, 'WorkersRemovedByForce', message);
      }
    }
  }

  /** Tells of the retirements that this plan begins. Returns whether the stored list changes at all. */
  private announce({ report: { group, retiring } }: GroupPlan): boolean {
    const known = new Set(group.retiring.map(({ id }) => id));
    const added = retiring.map(({ id }) => id).filter((id) => !known.has(id));
    if (added.length > 0) this.events.normal(group.owner, 'RetiringWorkers', `Retiring ${listed(added)}`);
    return added.length > 0 || retiring.length !== known.size;
  }
}

function isRecent({ running, last }: RetireCalls, now: number): boolean {
  return running !== undefined || (last !== undefined && now < last.endedAt + RECHECK_AFTER_CALL_MS);
}

function listed(pods: readonly string[]): string {
  return `${pods.length === 1 ? 'pod' : 'pods'} ${listOf(pods)}`;
}
