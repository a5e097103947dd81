import { isDeepStrictEqual } from 'node:util';
import { type Container, keyOf, type KubeObject, type Pod, Pods, type Resource } from '@tutti/kube';
import {
  type Cache,
  cacheOf,
  controllerOf,
  type Index,
  isPodLive,
  isRestored,
  Ownership,
  type ReconcileContext,
  REVISION_KEY,
} from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskJob, DaskJobs, type JobSpec, type OfficialCluster, OfficialClusters } from '../kinds.ts';
import { CHILDREN, CLUSTER_LABEL, COMPONENT_LABEL } from '../metadata.ts';
import { isGated } from './gate.ts';
import { endOf, retriesBefore } from './runner.ts';

const orphanedRunners: Index<Pod> = (pod) =>
  !controllerOf(pod) && pod.metadata.labels?.[COMPONENT_LABEL] === 'job-runner'
    ? CHILDREN.mapToRequests(pod).map(keyOf)
    : [];

/** Whether a job of this name made the orphan. The upstream operator's has no revision, so it needs another sign. */
export function isJobsCluster(job: DaskJob, { metadata }: OfficialCluster, hasOtherSign: boolean): boolean {
  const hasRevision = metadata.annotations?.[REVISION_KEY] !== undefined;
  return metadata.labels?.[CLUSTER_LABEL] === job.metadata.name && (hasRevision || hasOtherSign);
}

/** A sign that is enough to use a cluster, though not for an ended job to delete it. */
export function wereRestored(job: DaskJob, cluster: OfficialCluster): boolean {
  return isRestored(job) && isRestored(cluster);
}

export function isJobsRunner(job: DaskJob, pod: Pod): boolean {
  return orphanedRunners(pod).includes(keyOf(job.metadata)) && retriesBefore(job, pod) !== undefined;
}

/** For a job with no sign of a restore. What an earlier job of its name has left must not pass for its own result. */
export function isDoingTheJob(pod: Pod, { job }: JobSpec): boolean {
  const workOf = ({ name, image, command = [], args = [] }: Container): unknown => [
    name,
    image,
    command,
    args,
  ];
  const running = pod.spec.containers.map(workOf);
  return (
    isPodLive(pod) &&
    !isGated(pod) &&
    !endOf(pod, job.spec) &&
    job.spec.containers.every((wanted) => running.some((each) => isDeepStrictEqual(each, workOf(wanted))))
  );
}

/** Finds and adopts the children of a job that have lost their owner reference, as in a restore. */
@injectable()
export class JobOrphans {
  constructor(
    @inject(cacheOf(OfficialClusters)) private readonly clusters: Cache<OfficialCluster>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(Ownership) private readonly ownership: Ownership,
  ) {}

  runnersOf(job: DaskJob): Pod[] {
    return this.pods.lookup(orphanedRunners, keyOf(job.metadata)).filter((pod) => isJobsRunner(job, pod));
  }

  /** For a job that has ended, so that it can clean up. */
  async adoptLeftovers(context: ReconcileContext, job: DaskJob): Promise<void> {
    for (const runner of this.runnersOf(job)) await this.adopt(context, job, Pods, runner);
    const cluster = this.clusters.get(job.metadata);
    if (cluster && isJobsCluster(job, cluster, false))
      await this.adopt(context, job, OfficialClusters, cluster);
  }

  /** Returns the child as stored. One that has a controller, or is being deleted, is left as it is. */
  async adopt<T extends KubeObject>(
    context: ReconcileContext,
    parent: DaskJob,
    childKind: Resource<T>,
    child: T,
  ): Promise<T> {
    const request = { parentKind: DaskJobs, parent, childKind, candidates: [child] };
    const { adopted } = await this.ownership.claim<DaskJob, T>(context, { ...request, matches: () => true });
    return adopted[0] ?? child;
  }
}
