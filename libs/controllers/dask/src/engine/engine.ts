import {
  attempt,
  EventRecorder,
  Problem,
  type ReconcileContext,
  type Result,
  slowStart,
  soonest,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { DemandWatcher } from './demand.ts';
import { asGang, GangKeeper, reportGang } from './gang.ts';
import { RetirementMetrics } from './metrics.ts';
import type { ClusterReport, DaskCluster, GroupReport, SchedulerReport, WorkerGroup } from './model.ts';
import { untilLost } from './pods.ts';
import type { Runners, WorkerRunner, WorkerSet } from './runners.ts';
import { type Contact, SchedulerContact } from './scheduler/contact.ts';
import { SchedulerService } from './scheduler/service.ts';
import { type RetireCalls, SchedulerSessions } from './scheduler/session.ts';
import { reportScheduler } from './scheduler/state.ts';
import { DrainGuard } from './workers/drain-guard.ts';
import { safeToRetire } from './workers/heirs.ts';
import { type GroupState, needsScheduler, planGroup } from './workers/plan.ts';
import { POLL_MS } from './workers/removal.ts';
import { Remover } from './workers/remover.ts';

/** A retirement that was called off may have gone through all the same, which a look soon after shows. */
const AFTERMATH_MS = 5 * POLL_MS;

interface ObservedGroup extends Omit<GroupState, 'scheduler' | 'now'> {
  set: WorkerSet;
  failure?: Problem;
  trouble?: Problem;
}

/**
 * Brings one Dask cluster closer to its model. An API's reconciler calls `sync`, stores the report in its
 * status, and returns `finish`.
 */
@injectable()
export class Engine {
  constructor(
    @inject(SchedulerService) private readonly service: SchedulerService,
    @inject(SchedulerContact) private readonly contact: SchedulerContact,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(GangKeeper) private readonly gangs: GangKeeper,
    @inject(DrainGuard) private readonly drains: DrainGuard,
    @inject(Remover) private readonly remover: Remover,
    @inject(DemandWatcher) private readonly demand: DemandWatcher,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
    @inject(EventRecorder) private readonly events: EventRecorder,
  ) {}

  /** A `Problem` when it is not even certain which pods are the cluster's. */
  async sync(
    context: ReconcileContext,
    model: DaskCluster,
    runners: Runners,
  ): Promise<ClusterReport | Problem> {
    const kept = model.startAsGang ? await this.gangs.ensure(context, model) : undefined;
    const cluster = kept ? asGang(model, kept) : model;
    const service = await this.service.ensure(context, cluster);
    const run = await runners.scheduler.ensure(context, cluster, service.service !== undefined);
    const scheduler = reportScheduler(cluster.scheduler, service, run, Date.now());

    const observed: ObservedGroup[] = [];
    const unclaimed = await attempt('adopt or release a worker pod', async () => {
      for (const group of cluster.workerGroups)
        observed.push(await this.observe(context, runners.workers, group, scheduler));
    });
    if (unclaimed) return unclaimed;

    const now = Date.now();
    const calls = this.sessions.find(cluster.owner)?.calls ?? {};
    const workerPods = observed.flatMap(({ pods }) => pods);
    const { view, endpoint }: Contact =
      isRecent(calls, now) || observed.some((group) => needsScheduler({ ...group, now }))
        ? await this.contact.look(context, cluster, run.pods, workerPods)
        : { view: { state: 'unasked' } };
    const planned = observed.map((group) => ({
      ...group,
      plan: planGroup({ ...group, scheduler: view, now: Date.now() }),
    }));

    // Deletions come straight after the look on which they rest.
    for (const group of planned) {
      const failure = await this.remover.remove(group.set, group.plan);
      group.failure ??= failure;
    }
    const session = this.sessions.find(cluster.owner);
    if (planned.filter(({ plan }) => this.remover.announce(plan)).length > 0) session?.hurry();
    // A call that ended during the look has made the roster stale. A worker that is restarted when it exits
    // soon joins again, so the next look follows the call's end at once.
    if (endpoint && view.state === 'answering' && view.calls === session?.calls)
      session.retire(endpoint, safeToRetire(planned.map(({ plan }) => plan)), context.wake);

    for (const group of planned) {
      const failure = await attempt('add a worker', () => group.set.grow(group.plan));
      group.failure ??= failure;
    }

    const podsOf = new Map(observed.map(({ group, pods }) => [group, pods]));
    const demand = await this.demand.observe(context, cluster, run.pods, podsOf);
    const gang = kept && reportGang(kept, [...run.pods, ...workerPods], now);
    return {
      scheduler: {
        ...scheduler,
        trouble:
          gang?.trouble ??
          scheduler.trouble ??
          slowStart(context, scheduler.ready ? [] : run.pods) ??
          demand.problem,
        waiting: gang?.waiting,
      },
      groups: planned.map(({ group, set, plan: { report }, failure, trouble }): GroupReport => ({
        ...report,
        adaptiveReplicas: demand.replicas.get(group),
        failure,
        trouble: report.trouble ?? trouble ?? slowStart(context, set.pods),
        requeueAfterMs: soonest([report.requeueAfterMs, set.requeueAfterMs]),
      })),
      idle: demand.idle,
      blind: demand.problem,
      requeueAfterMs: soonest([
        run.requeueAfterMs,
        gang?.requeueAfterMs,
        demand.requeueAfterMs,
        ...run.pods.map((pod) => untilLost(pod, now)).filter((ms) => ms > 0),
      ]),
    };
  }

  /**
   * Ends a reconcile, once the status is written. A refused write is thrown for the loop's backoff, unless the
   * next pass is due anyway: a retirement and its deadline must not wait on, say, a quota.
   */
  async finish({ client }: ReconcileContext, report: ClusterReport): Promise<Result | undefined> {
    const { scheduler, groups } = report;
    for (const { cancelled } of groups) this.retirements.count('cancelled', cancelled);
    for (const { group, adaptiveReplicas: replicas = group.replicas, adaptiveVersion } of groups) {
      if (replicas === group.replicas) continue;
      // Over an edit that came meanwhile, it could undo replicas that the user has just fixed.
      const { metadata } = group.owner;
      await client.setScale(group.ownerKind, metadata, replicas, adaptiveVersion ?? metadata.resourceVersion);
      this.events.normal(group.owner, 'Adapted', `Scaled from ${group.replicas} to ${replicas} workers`);
    }

    const requeueAfterMs = soonest([report, ...groups].map((part) => part.requeueAfterMs));
    if (requeueAfterMs !== undefined) return { requeueAfterMs };
    const failures = [scheduler, ...groups].flatMap(({ failure }) => failure ?? []);
    const failure = failures.find(({ terminal }) => !terminal) ?? failures[0];
    if (failure) throw failure;
    return undefined;
  }

  private async observe(
    context: ReconcileContext,
    runner: WorkerRunner,
    group: WorkerGroup,
    { joinable, port }: SchedulerReport,
  ): Promise<ObservedGroup> {
    const made = joinable && port !== undefined ? group.template(port) : undefined;
    const template = made instanceof Problem ? undefined : made;
    const invalid = made instanceof Problem && group.replicas > 0 ? made : undefined;
    const set = await runner.observe(context, group, template);
    const { pods, isCurrent, ordinals } = set;
    const guarded = await this.drains.ensure(context, group, set, template);
    return {
      ...{ group, set, pods, isCurrent, ordinals, isDisplaced: guarded.isDisplaced },
      failure: invalid ?? set.failure ?? guarded.failure,
      trouble: set.trouble ?? guarded.trouble,
    };
  }
}

function isRecent({ running, last }: RetireCalls, now: number): boolean {
  return running !== undefined || (last !== undefined && now < last.endedAt + AFTERMATH_MS);
}
