import { isDeleting, type Pod, Pods } from '@tutti/kube';
import {
  attempt,
  type Cache,
  cacheOf,
  isPodLive,
  type Outcome,
  PodSet,
  Problem,
  readSpec,
  type ReconcileContext,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskJob, DaskJobs, type OfficialCluster, OfficialClusters } from '../kinds.ts';
import { endOf } from './runner.ts';
import { untilExpiry } from './time-limits.ts';

/** The deletions that follow a job's stored end or suspension. */
@injectable()
export class JobCleanUp {
  constructor(
    @inject(cacheOf(OfficialClusters)) private readonly clusters: Cache<OfficialCluster>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(PodSet) private readonly podSet: PodSet,
  ) {}

  /** A runner that has ended stays, for its log. The others are deleted before the cluster, whose loss would make them fail. */
  async deleteChildren(context: ReconcileContext, job: DaskJob): Promise<void> {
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

  /** For a job that has ended. One that has changed since it was read stays: its TTL may have been raised. */
  async expire({ client }: ReconcileContext, job: DaskJob): Promise<Outcome<DaskJob>> {
    const { metadata } = job;
    const leftMs = untilExpiry(job, Date.now());
    if (leftMs === undefined || leftMs > 0) return { requeueAfterMs: leftMs };
    const problem = await attempt('delete the job after its ttlSecondsAfterFinished', () =>
      client.delete(DaskJobs, metadata, { resourceVersion: metadata.resourceVersion }),
    );
    return { problem };
  }
}
