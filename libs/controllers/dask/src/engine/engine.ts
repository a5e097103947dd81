import type { Pod } from '@tutti/kube';
import { attempt, Problem, type ReconcileContext, type Result } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type {
  ClusterReport,
  DaskCluster,
  GroupReport,
  SchedulerReport,
  Template,
  WorkerGroup,
} from './model.ts';
import { POLL_MS } from './removal.ts';
import { SchedulerChildren } from './scheduler-children.ts';
import { type Contact, SchedulerContact } from './scheduler-contact.ts';
import { type RetireCalls, SchedulerSessions } from './scheduler-session.ts';
import { reportScheduler } from './scheduler-state.ts';
import { type GroupPlan, needsScheduler, planGroup, soonest } from './worker-plan.ts';
import { WorkerPods } from './worker-pods.ts';

/** A retirement that was called off may have gone through all the same, which a look soon after shows. */
const AFTERMATH_MS = 5 * POLL_MS;

interface ObservedGroup {
  group: WorkerGroup;
  pods: Pod[];
  /** Both are absent while no pod can be made. */
  template?: Template;
  revision?: string;
  failure?: Problem;
}

/** Brings one Dask cluster closer to its model, and reports on it. The API's reconciler writes the status. */
@injectable()
export class Engine {
  constructor(
    @inject(SchedulerChildren) private readonly children: SchedulerChildren,
    @inject(SchedulerContact) private readonly contact: SchedulerContact,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(WorkerPods) private readonly workers: WorkerPods,
  ) {}

  /** A `Problem` when it is not even certain which pods are the cluster's. */
  async sync(context: ReconcileContext, cluster: DaskCluster): Promise<ClusterReport | Problem> {
    const objects = await this.children.ensure(context, cluster);
    const schedulerPods = this.contact.podsOf(objects.deployment);
    const scheduler = reportScheduler(objects, schedulerPods);

    const observed: ObservedGroup[] = [];
    const unclaimed = await attempt('adopt or release a worker pod', async () => {
      await this.workers.releaseStrays(context, cluster);
      for (const group of cluster.workerGroups)
        observed.push(await this.observe(context, cluster, group, scheduler));
    });
    if (unclaimed) return unclaimed;

    const now = Date.now();
    const calls = this.sessions.find(cluster.owner)?.calls ?? {};
    const workerPods = observed.flatMap(({ pods }) => pods);
    const { view, endpoint }: Contact =
      isRecent(calls, now) || observed.some((group) => needsScheduler({ ...group, now }))
        ? await this.contact.look(context, cluster, schedulerPods, workerPods)
        : { view: { state: 'unasked' } };
    const planned = observed.map((group) => ({
      ...group,
      plan: planGroup({ ...group, scheduler: view, now: Date.now() }),
    }));

    // Deletions come straight after the look on which they rest.
    for (const group of planned) {
      const failure = await this.workers.remove(context, cluster.owner, group.plan);
      group.failure ??= failure;
    }
    const session = this.sessions.find(cluster.owner);
    if (planned.filter(({ plan }) => this.workers.announce(cluster.owner, plan)).length > 0) session?.hurry();
    // A call that ended during the look has made the roster stale.
    if (endpoint && view.state === 'answering' && view.calls === session?.calls)
      session.retire(endpoint, new Map(planned.flatMap(({ plan }) => [...plan.retire])));

    const callWait = calls.running ? 2 * POLL_MS : undefined;
    const groups: GroupReport[] = [];
    for (const group of planned) {
      const report = await this.grow(context, cluster, group);
      groups.push({ ...report, requeueAfterMs: soonest([report.requeueAfterMs, callWait]) });
    }
    return { scheduler, groups };
  }

  private async observe(
    context: ReconcileContext,
    cluster: DaskCluster,
    group: WorkerGroup,
    { joinable, port }: SchedulerReport,
  ): Promise<ObservedGroup> {
    const pods = await this.workers.claim(context, cluster, group);
    if (!joinable || port === undefined) return { group, pods };
    const template = group.template(port);
    if (template instanceof Problem)
      return { group, pods, failure: group.replicas > 0 ? template : undefined };
    const failure = await this.workers.stamp(context, pods, template.revision);
    return { group, pods, template, revision: template.revision, failure };
  }

  private async grow(
    context: ReconcileContext,
    { owner }: DaskCluster,
    { plan, template, failure }: ObservedGroup & { plan: GroupPlan },
  ): Promise<GroupReport> {
    const refusal = template && (await this.workers.create(context, owner, plan, template));
    return { ...plan.report, failure: failure ?? refusal };
  }
}

function isRecent({ running, last }: RetireCalls, now: number): boolean {
  return running !== undefined || (last !== undefined && now < last.endedAt + AFTERMATH_MS);
}

/**
 * How a reconcile ends, once the status is written. A refused write is thrown for the loop's backoff, unless
 * the next pass is due anyway: a retirement and its deadline must not wait on, say, a quota.
 */
export function resultOf({ scheduler, groups }: ClusterReport): Result | undefined {
  const requeueAfterMs = soonest(groups.map((group) => group.requeueAfterMs));
  if (requeueAfterMs !== undefined) return { requeueAfterMs };
  const failures = [scheduler, ...groups].flatMap(({ failure }) => failure ?? []);
  const failure = failures.find(({ terminal }) => !terminal) ?? failures[0];
  if (failure) throw failure;
  return undefined;
}
