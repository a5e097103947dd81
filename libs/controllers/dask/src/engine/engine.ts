import type { KubeObject } from '@tutti/kube';
import {
  Children,
  EventRecorder,
  FEATURES,
  isPodLive,
  Problem,
  type ReconcileContext,
  slowStartOf,
  soonest,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { DemandWatcher } from './adaptive.ts';
import { DrainGuard } from './drains/guard.ts';
import { asGang, ensurePodGroup, reportGang, waitForQuota } from './gang.ts';
import { withPreStopHook } from './in-pod/pre-stop.ts';
import { RetirementMetrics } from './metrics.ts';
import {
  type ClusterReport,
  DASK_DEFAULT_PORTS,
  type DaskCluster,
  type GroupReport,
  type SchedulerReport,
  type Template,
  type WorkerGroup,
} from './model.ts';
import { untilLost } from './pods.ts';
import type { Runners, WorkerRunner } from './runners.ts';
import { misdirectedFrom } from './scheduler/address.ts';
import { SchedulerService } from './scheduler/children.ts';
import { SchedulerEdits } from './scheduler/edit.ts';
import { reportScheduler } from './scheduler/state.ts';
import { withScrapeAnnotations } from './scraping.ts';
import { heldBack } from './workers/held.ts';
import { type ObservedGroup, WorkerSync } from './workers/sync.ts';

export interface EngineReport extends ClusterReport {
  /** A write that guards against drains was refused. It is retried, and the cluster is Ready all the same. */
  drainProblem?: Problem;
}

/**
 * Brings one Dask cluster closer to its model. An API's reconciler calls `sync`, returns the report as its status
 * together with `retryOf`, and calls `afterStatus` for each group.
 */
@injectable()
export class Engine {
  constructor(
    @inject(Children) private readonly children: Children,
    @inject(SchedulerService) private readonly service: SchedulerService,
    @inject(SchedulerEdits) private readonly edits: SchedulerEdits,
    @inject(WorkerSync) private readonly workers: WorkerSync,
    @inject(DrainGuard) private readonly drains: DrainGuard,
    @inject(DemandWatcher) private readonly demand: DemandWatcher,
    @inject(RetirementMetrics) private readonly retirements: RetirementMetrics,
    @inject(EventRecorder) private readonly events: EventRecorder,
    @inject(FEATURES) private readonly features: ReadonlySet<string>,
  ) {}

  /** Throws a `Problem` when it is not even certain which pods are the cluster's. */
  async sync(context: ReconcileContext, model: DaskCluster, runners: Runners): Promise<EngineReport> {
    const podGroup = model.startAsGang ? await ensurePodGroup(this.children, context, model) : undefined;
    const edit = await this.edits.review(context, model, runners.scheduler.find(model));
    const held = heldBack(model, edit.behind);
    const hooked = withPreStopHook(podGroup ? asGang(held, podGroup) : held);
    const cluster = withScrapeAnnotations(this.drains.withSafeToEvict(hooked), this.features);
    const service = await this.service.ensure(context, cluster, edit);
    const run = await runners.scheduler.ensure(context, cluster, service.child !== undefined, edit);
    const scheduler = reportScheduler(cluster.scheduler, service, run, Date.now());

    // These writes need no plan, and must not delay a deletion that rests on the scheduler's answer. The budgets go
    // first and side by side, since they race a drain's first evictions.
    const guarding = cluster.workerGroups.map(async (group) => {
      const { template, ...each } = await this.observe(
        context,
        runners.workers,
        group,
        cluster.scheduler.name,
        scheduler,
      );
      return { ...each, guard: await this.drains.guardGroup(context, group, each.set, template) };
    });
    // No write may outlast the pass, even if another fails.
    await Promise.allSettled(guarding);
    const found = await Promise.all(guarding);
    const observed: ObservedGroup[] = [];
    for (const { guard, ...each } of found) {
      const unclaimed = await each.set.claim?.();
      const { isDisplaced, isDoomed, warning } = guard;
      const problem = each.problem ?? unclaimed ?? (each.group.retireOnDrain ? guard.problem : undefined);
      observed.push({ ...each, isDisplaced, isDoomed, warning, problem });
    }
    const schedulerGuard = await this.drains.guardScheduler(context, cluster, run);
    const drain = this.drains.report(
      cluster,
      schedulerGuard,
      found.map(({ guard }) => guard),
    );
    const { groups, ...workers } = await this.workers.sync(context, cluster, run.pods, observed);

    const now = Date.now();
    const podsOf = new Map(observed.map(({ group, pods }) => [group, pods]));
    const demand = await this.demand.observe(context, cluster, run.pods, podsOf);
    const members = podGroup ? [...run.pods, ...observed.flatMap(({ pods }) => pods)] : [];
    const gang = podGroup && reportGang(podGroup, members, now);
    const slow = slowStartOf(scheduler.ready ? [] : run.pods, now);
    return {
      scheduler: {
        ...scheduler,
        warning:
          cluster.diagnose?.(run.pods.filter(isPodLive), cluster.scheduler.container) ??
          gang?.warning ??
          scheduler.warning ??
          slow.problem ??
          demand.problem,
        waiting: gang && (gang.waiting ?? waitForQuota(members, [scheduler, ...groups])),
      },
      groups: groups.map((report) => ({ ...report, adaptiveReplicas: demand.replicas.get(report.group) })),
      idle: demand.idle,
      pollError: demand.problem,
      drainProblem: drain.problem,
      drainCondition: drain.condition,
      requeueAfterMs: soonest([
        ...[run, gang, workers, demand, drain, ...groups].map((part) => part?.requeueAfterMs),
        slow.dueInMs,
        ...run.pods.map((pod) => untilLost(pod, now)).filter((ms) => ms > 0),
      ]),
    };
  }

  /** Call it for a cluster whose spec is invalid. It undoes writes of `sync`, so never call both in one pass. */
  suspend(context: ReconcileContext, owner: KubeObject): Promise<void> {
    return this.drains.suspend(context, owner);
  }

  /** Call it for a cluster that no longer exists. */
  forget({ key }: ReconcileContext): void {
    this.workers.forget(key);
  }

  /** Call it once a group's report is stored in `owner`'s status. It applies adaptive scaling. */
  async afterStatus({ client }: ReconcileContext, report: GroupReport, owner: KubeObject): Promise<void> {
    const { group, cancelled, adaptiveReplicas: replicas = group.replicas } = report;
    this.retirements.count('cancelled', cancelled);
    if (replicas === group.replicas) return;
    // Only over the version that was read, or it could undo replicas that the user has just fixed.
    await client.setScale(group.ownerKind, owner.metadata, replicas, owner.metadata.resourceVersion);
    this.events.normal(owner, 'Adapted', `Scaled from ${group.replicas} to ${replicas} workers`);
  }

  private async observe(
    context: ReconcileContext,
    runner: WorkerRunner,
    group: WorkerGroup,
    schedulerName: string,
    { joinable, port }: SchedulerReport,
  ): Promise<Omit<ObservedGroup, 'isDisplaced'> & { template?: Template }> {
    const made = joinable && port !== undefined ? group.template(port) : undefined;
    const template = made instanceof Problem ? undefined : made;
    const problem = made instanceof Problem && group.replicas > 0 ? made : undefined;
    const wanted = made ?? group.template(DASK_DEFAULT_PORTS.comm);
    const isMisdirected =
      wanted instanceof Problem
        ? (): boolean => false
        : misdirectedFrom(group.owner, schedulerName, wanted.pod.spec);
    const set = await runner.observe(context, group, template, isMisdirected);
    const { pods, isCurrent, ordinals } = set;
    return {
      group,
      set,
      pods,
      isCurrent,
      ordinals,
      problem,
      template,
    };
  }
}

/** The part of an outcome that decides the next reconcile. Of several problems, one that a retry may mend comes first. */
export function retryOf(
  { scheduler, groups, drainProblem, requeueAfterMs }: EngineReport,
  ...others: (Problem | undefined)[]
): { problem?: Problem; requeueAfterMs?: number } {
  const problems = [scheduler.problem, ...groups.map(({ problem }) => problem), ...others, drainProblem];
  problems.push(...[scheduler, ...groups].map(({ metadata }) => metadata?.problem));
  return {
    problem: problems.find((each) => each && !each.terminal) ?? problems.find(Boolean),
    requeueAfterMs,
  };
}
