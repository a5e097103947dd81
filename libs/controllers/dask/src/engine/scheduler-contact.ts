import { compileSelector, type Deployment, type Pod, Pods, type ReplicaSet, ReplicaSets } from '@tutti/kube';
import { type Cache, cacheOf, Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import type { SchedulerEndpoint } from '../scheduler-api/client.ts';
import type { DaskCluster } from './model.ts';
import type { SchedulerView } from './removal.ts';
import { rosterOf } from './roster.ts';
import { SchedulerSessions } from './scheduler-session.ts';
import { aliveSchedulers, endpointOf } from './scheduler-state.ts';

/** A pod that is still starting shows in the live list a moment before it does in the cache. */
const RECHECK_MS = 5_000;

export interface Contact {
  view: SchedulerView;
  /** Present when the scheduler answers. */
  endpoint?: SchedulerEndpoint;
}

/** Finds the one scheduler pod that may be called, and asks it who has joined. */
@injectable()
export class SchedulerContact {
  constructor(
    @inject(cacheOf(ReplicaSets)) private readonly replicaSets: Cache<ReplicaSet>,
    @inject(cacheOf(Pods)) private readonly pods: Cache<Pod>,
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
  ) {}

  /** By uid all the way down, because anybody can put the labels on a pod. */
  podsOf(deployment: Deployment | undefined): Pod[] {
    const replicaSets = deployment ? this.replicaSets.ownedBy(deployment) : [];
    return replicaSets.flatMap((replicaSet) => this.pods.ownedBy(replicaSet));
  }

  async look(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    workerPods: readonly Pod[],
  ): Promise<Contact> {
    const [pod, another] = aliveSchedulers(cluster.scheduler, schedulerPods);
    if (!pod) return { view: await this.confirmAbsence(context, cluster) };
    const endpoint = another
      ? new Problem('SchedulerUnreachable', 'Two scheduler pods are running, and either may hold results')
      : endpointOf(cluster.scheduler, pod);
    if (endpoint instanceof Problem) return { view: { state: 'silent', problem: endpoint } };

    const session = this.sessions.open(cluster.owner);
    // Taken first, so that the roster shows the effect of any call that is said to have ended.
    const { calls } = session;
    const look = await session.look(context, endpoint);
    if ('problem' in look) return { view: { state: 'silent', problem: look.problem, retryAt: look.retryAt } };
    return { view: { state: 'answering', roster: rosterOf(look.workers, workerPods), calls }, endpoint };
  }

  /** Workers get deleted on this finding, so it is not left to three caches that may lag. */
  private async confirmAbsence({ client }: ReconcileContext, cluster: DaskCluster): Promise<SchedulerView> {
    const { owner, scheduler } = cluster;
    const labelled = await client.list(Pods, {
      namespace: owner.metadata.namespace,
      labelSelector: compileSelector({ matchLabels: scheduler.labels }).text,
    });
    const [pod] = aliveSchedulers(scheduler, labelled);
    if (!pod) return { state: 'absent' };
    const problem = new Problem(
      'SchedulerNotOwned',
      `Pod ${pod.metadata.name} runs with the scheduler's labels and may hold results, but it is not ` +
        `known to belong to this ${owner.kind}, so it is not called`,
    );
    return { state: 'silent', problem, retryAt: Date.now() + RECHECK_MS };
  }
}
