import { isDeleting, keyOf, type KubeObject, type Pod, Pods, type Resource } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  Children,
  Finalizers,
  forLiveOwners,
  hasFinalizer,
  type Index,
  isControlledBy,
  isPodLive,
  notePodUpdate,
  owns,
  PodSet,
  Problem,
  readSpec,
  type ReconcileContext,
  type Reconciler,
  type ReconcilerDescriptor,
  type Result,
  StatusWriter,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskJob, DaskJobs, type JobSpec, type OfficialCluster, OfficialClusters } from '../kinds.ts';
import { CHILDREN, COMPONENT_LABEL, KOPF_FINALIZER } from '../metadata.ts';
import { clusterChange, runnerNameOf, runnerOf, UNRECORDED } from './children.ts';
import { hasEnded, type JobPlan, type JobState, planEnded, planJob } from './plan.ts';
import { endOf } from './runner.ts';

const heldByJob: Index<Pod> = (pod) => (hasFinalizer(pod, UNRECORDED) ? CHILDREN.wakes(pod).map(keyOf) : []);

@injectable()
class JobReconciler implements Reconciler {
  constructor(
    @inject(cacheOf(DaskJobs)) private readonly jobs: Cache<DaskJob>,
    @inject(cacheOf(OfficialClusters)) private readonly clusters: Cache<OfficialCluster>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Children) private readonly children: Children,
    @inject(PodSet) private readonly podSet: PodSet,
    @inject(Finalizers) private readonly finalizers: Finalizers,
    @inject(StatusWriter) private readonly status: StatusWriter,
  ) {}

  async reconcile(given: ReconcileContext): Promise<Result | undefined> {
    const context = forLiveOwners(given, [DaskJobs]);
    const cached = this.jobs.get(context.key);
    const job = cached && (await this.finalizers.remove(context, DaskJobs, cached, KOPF_FINALIZER));
    await this.releaseRunner(context, (runner) => !job || isDeleting(job) || !isControlledBy(runner, job));
    if (!job || isDeleting(job)) return undefined;
    if (hasEnded(job)) return this.conclude(context, job, planEnded(job));
    const spec = readSpec(DaskJobs, job);
    if (spec instanceof Problem) {
      const jobStatus = job.status?.jobStatus ?? 'JobCreated';
      return this.status.giveUp(context, DaskJobs, job, spec, { jobStatus });
    }

    const state = await this.observe(context, job, spec);
    const { action } = planJob(state);
    if (action === 'keep-cluster' || action === 'start-runner')
      state.failure ??= await attempt(`write DaskCluster ${job.metadata.name}`, () =>
        this.writeCluster(context, state),
      );
    // An edit that has just reached the cluster may be about to replace its scheduler.
    if (planJob(state).action === 'start-runner') {
      state.failure ??= await attempt('create the runner', async () => {
        state.runner = await context.client.create(Pods, runnerOf(job, spec));
      });
    }
    const plan = planJob(state);
    const result = await this.conclude(context, job, plan);
    if (state.failure && plan.action !== 'clean-up') throw state.failure;
    return result;
  }

  private async observe(context: ReconcileContext, job: DaskJob, spec: JobSpec): Promise<JobState> {
    const state: JobState = { job, spec, now: Date.now() };
    const find = async <T extends KubeObject>(
      kind: Resource<T>,
      cache: Cache<T>,
      name: string,
    ): Promise<T | undefined> => {
      let child: T | undefined;
      const conflict = await attempt(`read ${kind.kind} ${name}`, async () => {
        child = await this.children.find(context, { ownerKind: DaskJobs, owner: job, kind, cache, name });
      });
      state.failure ??= conflict;
      return child;
    };
    state.cluster = await find(OfficialClusters, this.clusters, job.metadata.name);
    state.runner = await find(Pods, this.pods, runnerNameOf(job));
    return state;
  }

  private async writeCluster({ client }: ReconcileContext, state: JobState): Promise<void> {
    const { job, spec, cluster } = state;
    const wanted = cluster && isDeleting(cluster) ? undefined : clusterChange(job, spec, cluster);
    if (!wanted) return;
    state.cluster = await (cluster
      ? client.update(OfficialClusters, wanted)
      : client.create(OfficialClusters, wanted));
  }

  private async conclude(
    context: ReconcileContext,
    job: DaskJob,
    plan: JobPlan,
  ): Promise<Result | undefined> {
    const stored = await this.status.write(context, DaskJobs, job, plan.fields, plan.conditions);
    // The release changes the pod, whose watch brings on the clean-up.
    const released = stored && (await this.releaseRunner(context, () => true));
    if (stored && !released && plan.action === 'clean-up') await this.cleanUp(context, job);
    return { requeueAfterMs: plan.requeueAfterMs };
  }

  /** Returns whether there was a finalizer to remove. */
  private async releaseRunner(context: ReconcileContext, isDue: (runner: Pod) => boolean): Promise<boolean> {
    const due = this.pods.lookup(heldByJob, keyOf(context.key)).filter(isDue);
    for (const runner of due) await this.finalizers.remove(context, Pods, runner, UNRECORDED);
    return due.length > 0;
  }

  /** A runner that has ended stays, for its log. The cluster outlasts the others, or they would fail for its loss. */
  private async cleanUp(context: ReconcileContext, job: DaskJob): Promise<void> {
    const spec = readSpec(DaskJobs, job);
    const running = this.pods
      .ownedBy(job)
      .filter((pod) => isPodLive(pod) && !endOf(pod, spec instanceof Problem ? pod.spec : spec.job.spec));
    let stopped = 0;
    await this.podSet.deleteUnchanged(context, running, () => stopped++);
    if (stopped < running.length) return;
    for (const cluster of this.clusters.ownedBy(job).filter((each) => !isDeleting(each)))
      await context.client.delete(OfficialClusters, cluster.metadata);
  }
}

export const jobReconciler: ReconcilerDescriptor = {
  name: 'dask_official_job',
  for: DaskJobs,
  watches: [
    // By name too, so that a job starts as soon as its children's names are free.
    owns(OfficialClusters, { wakes: ({ metadata }) => [metadata] }),
    owns(Pods, {
      selector: CHILDREN.selector,
      changed: (previous, current) => {
        notePodUpdate(previous, current);
        return true;
      },
      wakes: (pod) => (pod.metadata.labels?.[COMPONENT_LABEL] === 'job-runner' ? CHILDREN.wakes(pod) : []),
    }),
  ],
  reconciler: JobReconciler,
};
