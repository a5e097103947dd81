import { type ObjectKey, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  EventRecorder,
  isPodLive,
  listOf,
  type Problem,
  type ReconcileContext,
  slowStartOf,
  soonest,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { hasPreStopHook } from '../in-pod/pre-stop.ts';
import { LossReporter } from '../losses.ts';
import { RetirementMetrics } from '../metrics.ts';
import type { Blockers, DaskCluster, GroupReport } from '../model.ts';
import type { WorkerSet } from '../runners.ts';
import { type Contact, SchedulerContact } from '../scheduler/contact.ts';
import { Relays } from '../scheduler/relay.ts';
import { type RetireCalls, SchedulerSessions } from '../scheduler/session.ts';
import { type GroupPlan, type GroupState, needsScheduler, planGroup, safeToRetire } from './plan.ts';
import { POLL_MS } from './removal.ts';

/** A retirement that was cancelled may have gone through all the same, so the scheduler is asked for this much longer. */
const RECHECK_AFTER_CALL_MS = 5 * POLL_MS;

/** The hook would hold a pod that goes by force for its whole grace period. */
const FORCED_GRACE_SECONDS = 5;

export interface ObservedGroup extends Omit<GroupState, 'scheduler' | 'now'>, Blockers {
  set: WorkerSet;
}

/** Carries out the plans of a cluster's worker groups. */
@injectable()
export class WorkerSync {
  constructor(
    @inject(SchedulerContact) private readonly contact: SchedulerContact,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(LossReporter) private readonly losses: LossReporter,
    @inject(Relays) private readonly relays: Relays,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  /** Scales and rolls all groups together, since the scheduler takes one retirement at a time. */
  async sync(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    observed: readonly ObservedGroup[],
  ): Promise<{ groups: GroupReport[]; requeueAfterMs?: number }> {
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
      const problem = await this.remove(context, each.set, each.plan);
      each.problem ??= problem;
    }
    const plans = planned.map(({ plan }) => plan);
    const session = this.sessions.find(cluster.owner);
    if (plans.filter((plan) => this.announce(plan)).length > 0) session?.resetBackoff();
    // A call that ended while the workers were being listed has made that list stale. A worker that is restarted when
    // it exits soon joins again, so the end of a call starts the next pass at once.
    if (endpoint && view.state === 'answering' && view.calls === session?.calls)
      this.contact.order(context, session, endpoint, safeToRetire(plans));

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
    const waits = [
      await this.losses.report(context, cluster, schedulerPods, observed, view),
      await this.relays.removeUnused(context, cluster),
    ];
    return { groups: reports, requeueAfterMs: soonest(waits) };
  }

  forget(cluster: ObjectKey): void {
    this.losses.forget(cluster);
  }

  /** Carries out a plan's removals, and tells of them in metrics and Events. */
  private async remove(
    { client }: ReconcileContext,
    set: WorkerSet,
    plan: GroupPlan,
  ): Promise<Problem | undefined> {
    const forced: string[] = [];
    const uncounted = new Map(plan.outcomes);
    const onRemoved = (pod: Pod): void => {
      const outcome = uncounted.get(pod);
      uncounted.delete(pod);
      if (outcome) this.retirements.count(outcome);
      if (outcome === 'forced') forced.push(pod.metadata.name);
    };
    try {
      // First, since a kubelet does not cut short a hook that it has begun with a longer grace period.
      const refusal = await attempt('remove a worker', async () => {
        for (const pod of plan.force.filter(hasPreStopHook)) {
          const gracePeriodSeconds = Math.min(
            pod.spec.terminationGracePeriodSeconds ?? Infinity,
            FORCED_GRACE_SECONDS,
          );
          if (await client.delete(Pods, pod.metadata, { gracePeriodSeconds })) onRemoved(pod);
        }
      });
      return (await set.remove(plan, onRemoved)) ?? refusal;
    } finally {
      if (forced.length > 0) {
        const message = `Removed ${listed(forced.sort())} because the deadline has passed. Running tasks start again, and results that could not be moved are lost`;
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
