import {
  Deployments,
  isDeleting,
  keyOf,
  type KubeObject,
  type ObjectKey,
  type Pod,
  Pods,
  ReplicaSets,
  type Resource,
} from '@tutti/kube';
import {
  APPROVED_ANNOTATION,
  asReconciler,
  attempt,
  type Cache,
  cacheOf,
  type Child,
  childMetadata,
  type ChildPlan,
  Children,
  type ConditionUpdate,
  Finalizers,
  hasFinalizer,
  type Index,
  hashOf,
  isControlledBy,
  isPodLive,
  type Lookups,
  type ObjectReconciler,
  type Outcome,
  owns,
  PodSet,
  Problem,
  readSpec,
  type ReconcileContext,
  type ReconcilerDescriptor,
  relocated,
  Relocation,
  removeBookkeeping,
  REVISION_KEY,
  revisionOf,
  watches,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { isOutdated } from '../../../engine/children.ts';
import { metadataCondition } from '../../../engine/conditions.ts';
import { PodMetadata } from '../../../engine/pod-metadata.ts';
import {
  type DaskJob,
  DaskJobs,
  type JobSpec,
  type OfficialCluster,
  OfficialClusters,
  WorkerGroups,
} from '../kinds.ts';
import { CHILDREN, CLUSTER_LABEL, COMPONENT_LABEL, KOPF_FINALIZER, REPLICAS_PATH } from '../metadata.ts';
import { schedulerNameOf } from '../translate.ts';
import { JobCleanUp } from './clean-up.ts';
import { ClusterPods } from './cluster-pods.ts';
import { isGated, removeGate } from './gate.ts';
import { isDoingTheJob, isJobsCluster, isJobsRunner, JobOrphans, wereRestored } from './orphans.ts';
import { hasEnded, type JobPlan, type JobState, planEnded, planJob } from './plan.ts';
import { earlierRunOf, isEnd, isUnstarted, recordRun, type Run, runOf, wasHeld } from './record.ts';
import {
  APPROVED,
  followsRunner,
  NOT_APPROVED,
  planAwaitingApproval,
  planEndedEarlier,
  runnerRestarted,
} from './restore.ts';
import {
  retriesBefore,
  revisionOfRunner,
  runnerNameOf,
  runnerOf,
  UNRECORDED,
  wantedMetadataOf,
} from './runner.ts';
import { isClusterStable } from './uptime.ts';

const unrecordedByJob: Index<Pod> = (pod) =>
  hasFinalizer(pod, UNRECORDED) ? CHILDREN.mapToRequests(pod).map(keyOf) : [];

@injectable()
class JobReconciler implements ObjectReconciler<DaskJob, JobSpec | 'ended'> {
  constructor(
    @inject(cacheOf(OfficialClusters)) private readonly clusters: Cache<OfficialCluster>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(JobOrphans) private readonly orphans: JobOrphans,
    @inject(ClusterPods) private readonly clusterPods: ClusterPods,
    @inject(JobCleanUp) private readonly cleanUp: JobCleanUp,
    @inject(PodMetadata) private readonly podMetadata: PodMetadata,
    @inject(Relocation) private readonly relocation: Relocation,
  ) {}

  async absent(context: ReconcileContext): Promise<void> {
    await this.releaseRunners(context);
  }

  async prepare(context: ReconcileContext, job: DaskJob): Promise<void> {
    const stored = await this.finalizers.remove(context, DaskJobs, job, KOPF_FINALIZER);
    if (stored && !hasEnded(stored))
      await this.relocation.record(context, DaskJobs, stored, stored.spec, schedulerNameOf(stored));
    await this.releaseRunners(context, (runner) => isDeleting(job) || !isControlledBy(runner, job));
  }

  /** A job that has ended is cleaned up whatever its spec. */
  readSpec(job: DaskJob): JobSpec | 'ended' | Problem {
    return hasEnded(job) || isEnd(earlierRunOf(job)?.state) ? 'ended' : readSpec(DaskJobs, job);
  }

  async reconcile(
    context: ReconcileContext,
    job: DaskJob,
    spec: JobSpec | 'ended',
  ): Promise<Outcome<DaskJob>> {
    if (spec === 'ended') return this.end(context, job);
    const local = relocated(job, spec, schedulerNameOf(job));
    const earlier = earlierRunOf(job);
    if (earlier) return this.resume(context, job, local, earlier);
    // A tool that leaves no sign has restored it from a backup with no record. The write brings on the next pass.
    if (isUnstarted(job) && this.orphans.runnersOf(job).some((pod) => isDoingTheJob(pod, spec))) {
      await recordRun(context, job, { state: 'Started' });
      return { skippedChildren: true };
    }
    // A restored runner that is gated has never run. One of another try would stay Pending for ever.
    const gated = this.orphans.runnersOf(job).filter((pod) => isGated(pod) && !isDeleting(pod));
    await this.podSet.deleteUnchanged(
      context,
      gated.filter((pod) => pod.metadata.name !== runnerNameOf(job)),
    );
    const state = await this.observe(context, job, local, (pod) => isGated(pod) && isJobsRunner(job, pod));
    const outcome = await this.advance(context, state);
    return wasHeld(job) ? withCondition(outcome, APPROVED) : outcome;
  }

  private async end(context: ReconcileContext, job: DaskJob): Promise<Outcome<DaskJob>> {
    const earlier = earlierRunOf(job);
    if (!earlier || !isEnd(earlier.state)) return this.outcomeOf(context, planEnded(job));
    // The record stays the earlier job's, so that children that are restored later are cleaned up too.
    const problem = await attempt('adopt a restored child', () => this.orphans.adoptLeftovers(context, job));
    const plan = hasEnded(job) ? planEnded(job) : planEndedEarlier(job, earlier);
    return { ...this.outcomeOf(context, plan, 'keep-record'), problem };
  }

  /** For a restored job that had started, or may have. It makes no runner unless that is approved. */
  private async resume(
    context: ReconcileContext,
    job: DaskJob,
    spec: JobSpec,
    earlier: Run,
  ): Promise<Outcome<DaskJob>> {
    const runners = [...this.orphans.runnersOf(job), ...this.pods.ownedBy(job)];
    const retries = Math.max(earlier.retries ?? 0, ...runners.map((pod) => retriesBefore(job, pod) ?? 0));
    const restored = { ...job, status: { ...job.status, retries: retries || undefined } };
    const state = await this.observe(context, restored, spec, (pod) => isJobsRunner(job, pod));
    const { runner } = state;
    // A tool that restores ended pods starts the failed tries again too.
    const others = runners.filter((pod) => pod.metadata.name !== runnerNameOf(restored) && isPodLive(pod));
    await this.podSet.delete(context, others);
    if (runner && followsRunner(state, earlier))
      return withCondition(await this.advance(context, state), runnerRestarted(runner));

    if (runner && !isDeleting(runner)) await this.podSet.delete(context, [runner]);
    if (!runner && job.metadata.annotations?.[APPROVED_ANNOTATION] === 'true') {
      await recordRun(context, job, { uid: job.metadata.uid, state: 'Pending' });
      return { skippedChildren: true };
    }
    const plan = spec.suspend
      ? planJob({ ...state, job: { ...job, status: {} }, runner: undefined })
      : planAwaitingApproval(job, earlier);
    return withCondition(
      { ...this.outcomeOf(context, plan, 'keep-record'), skippedChildren: true },
      NOT_APPROVED,
    );
  }

  private async advance(context: ReconcileContext, state: JobState): Promise<Outcome<DaskJob>> {
    const { job, spec, runner } = state;
    const { action } = planJob(state);
    // A runner from before an upgrade or a takeover has no record of which keys it was given.
    const runners = runner && revisionOfRunner(runner) && action !== 'clean-up' ? [runner] : [];
    const metadata = await this.podMetadata.sync(context, runners, wantedMetadataOf(job, spec), () => ({}));
    if (action !== 'clean-up' && action !== 'none') {
      state.problem ??= await attempt(`write DaskCluster ${job.metadata.name}`, async () => {
        state.cluster = await this.ensureCluster(context, state);
      });
      // Planned again, since an edit that has just reached the cluster may be about to replace its scheduler.
      state.problem ??= await this.advanceRunner(context, state, planJob(state).action);
    }
    const plan = planJob(state);
    const problem = plan.action === 'clean-up' ? undefined : (state.problem ?? metadata.problem);
    return withCondition({ ...this.outcomeOf(context, plan), problem }, metadataCondition([metadata]));
  }

  private async advanceRunner(
    context: ReconcileContext,
    state: JobState,
    action: JobPlan['action'],
  ): Promise<Problem | undefined> {
    const { job, spec, runner } = state;
    if (action !== 'create-gated-runner' && action !== 'create-runner' && action !== 'ungate-runner')
      return undefined;
    return attempt(runner ? 'start the runner' : 'create the runner', async () => {
      const gated = action === 'create-gated-runner';
      if (!gated) await recordRun(context, job, { ...runOf(job), state: 'Started' });
      state.runner = runner
        ? await removeGate(context, runner)
        : await this.children.create(
            context,
            childOf(job, Pods, runnerNameOf(job)),
            runnerOf(job, spec, gated),
          );
    });
  }

  blocked(_context: ReconcileContext, job: DaskJob, problem: Problem): Outcome<DaskJob> {
    const { status } = job;
    const outcome: Outcome<DaskJob> = {
      status: { ...status, jobStatus: status?.jobStatus ?? 'JobCreated' },
      problem,
    };
    // The edit that mends the spec may remove the record.
    const earlier = earlierRunOf(job);
    return earlier && !isEnd(earlier.state) && !hasEnded(job)
      ? withCondition(outcome, NOT_APPROVED)
      : outcome;
  }

  private async observe(
    context: ReconcileContext,
    job: DaskJob,
    spec: JobSpec,
    isRestoredRunner: (orphan: Pod) => boolean,
  ): Promise<JobState> {
    const state: JobState = { job, spec, now: Date.now() };
    const find = async <T extends KubeObject>(
      kind: Resource<T>,
      cache: Cache<T>,
      name: string,
      adoptable?: (orphan: T) => boolean,
    ): Promise<T | undefined> => {
      let child: T | undefined;
      const conflict = await attempt(`read ${kind.kind} ${name}`, async () => {
        const found = await this.children.find(context, { ...childOf(job, kind, name), cache, adoptable });
        child = found && (await this.orphans.adopt(context, job, kind, found));
      });
      state.problem = conflict ?? state.problem;
      return child;
    };
    state.runner = await find(Pods, this.pods, runnerNameOf(job), isRestoredRunner);
    const lastTry = (job.status?.retries ?? 0) - 1;
    state.failedRunner = this.pods.ownedBy(job).find((pod) => retriesBefore(job, pod) === lastTry);
    const hasRestoredRunner = Boolean(earlierRunOf(job) && state.runner);
    state.cluster = await find(OfficialClusters, this.clusters, job.metadata.name, (orphan) =>
      isJobsCluster(job, orphan, hasRestoredRunner || wereRestored(job, orphan)),
    );
    if (state.cluster && !isClusterStable(job)) state.pods = this.clusterPods.of(state.cluster);
    return state;
  }

  /** Its spec is written only after an edit to the job, so that a takeover replaces no pod. It can be scaled like any other. */
  private ensureCluster(
    context: ReconcileContext,
    { job, spec: { cluster }, cluster: stored }: JobState,
  ): Promise<OfficialCluster> {
    const { name } = job.metadata;
    const revision = revisionOf(cluster.spec);
    const { labels, annotations } = childMetadata(job, cluster.metadata);
    const metadata = {
      labels: { ...labels, [CLUSTER_LABEL]: name },
      annotations: { ...annotations, [REVISION_KEY]: revision },
    };
    // Commit 5497f89 digested the spec as it was written.
    const isEdited = isOutdated(stored, revision) && isOutdated(stored, hashOf(cluster.spec));
    const plan: ChildPlan<OfficialCluster> = {
      ...childOf(job, OfficialClusters, name),
      wanted: () => ({ metadata, spec: cluster.spec }),
      keep: isEdited ? [] : ['spec'],
      scalable: [REPLICAS_PATH],
    };
    return this.children.write(context, plan, stored);
  }

  private outcomeOf(
    context: ReconcileContext,
    { fields, conditions, action, requeueAfterMs }: JobPlan,
    record: 'write-record' | 'keep-record' = 'write-record',
  ): Outcome<DaskJob> {
    return {
      status: fields,
      conditions,
      requeueAfterMs,
      afterStatus: async (stored) => {
        let job = stored;
        // An end that cannot be recorded is cleaned up all the same: the recorded start keeps a restored job from running.
        const problem =
          record === 'write-record'
            ? await attempt('record its progress for a restore', async () => {
                job = await recordRun(context, job, runOf(job));
              })
            : undefined;
        const outcome = problem && { problem };
        // The release changes the pod, whose watch brings on the rest.
        if (await this.releaseRunners(context)) return outcome;
        if (action === 'delete-gated-runner') {
          await this.podSet.deleteUnchanged(context, this.pods.ownedBy(job).filter(isGated));
          return outcome;
        }
        if (action === 'clean-up') await this.cleanUp.deleteChildren(context, job);
        for (const runner of this.pods.ownedBy(job))
          await removeBookkeeping(
            context,
            Pods,
            runner,
            (job.spec as Partial<JobSpec> | undefined)?.job?.metadata ?? {},
          );
        return hasEnded(job) ? { ...(await this.cleanUp.expire(context, job)), ...outcome } : outcome;
      },
    };
  }

  /** Returns whether there was a finalizer to remove. */
  private async releaseRunners(
    context: ReconcileContext,
    isDue = (_runner: Pod): boolean => true,
  ): Promise<boolean> {
    const due = this.pods.lookup(unrecordedByJob, keyOf(context.key)).filter(isDue);
    for (const runner of due) await this.finalizers.remove(context, Pods, runner, UNRECORDED);
    return due.length > 0;
  }
}

function withCondition(outcome: Outcome<DaskJob>, condition: ConditionUpdate): Outcome<DaskJob> {
  return { ...outcome, conditions: [...(outcome.conditions ?? []), condition] };
}

function childOf<T extends KubeObject>(owner: DaskJob, kind: Resource<T>, name: string): Child<T> {
  return { owner, ownerKind: DaskJobs, kind, name };
}

/** A job follows its cluster's pods only until its status says that the cluster is stable. */
function startingJobsOf(child: KubeObject, lookups: Lookups): ObjectKey[] {
  return CHILDREN.mapToRequests(child).filter((key) => {
    const job = lookups.cache(DaskJobs).get(key);
    return job && !hasEnded(job) && !isClusterStable(job);
  });
}

export const jobReconciler: ReconcilerDescriptor = {
  name: 'dask_official_job',
  for: DaskJobs,
  watches: [
    // By name too, so that a job starts as soon as its children's names are free.
    owns(OfficialClusters, { mapToRequests: ({ metadata }) => [metadata] }),
    owns(Pods, {
      selector: CHILDREN.selector,
      mapToRequests: (pod, lookups) =>
        pod.metadata.labels?.[COMPONENT_LABEL] === 'job-runner'
          ? CHILDREN.mapToRequests(pod)
          : startingJobsOf(pod, lookups),
    }),
    // Only to trace those pods to the cluster.
    watches(Deployments, { selector: CHILDREN.selector }),
    watches(ReplicaSets, { selector: CHILDREN.selector }),
    watches(WorkerGroups),
  ],
  reconciler: asReconciler(DaskJobs, JobReconciler),
};
