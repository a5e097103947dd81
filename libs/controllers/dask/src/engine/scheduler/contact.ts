import { compileSelector, type Pod, Pods } from '@tutti/kube';
import { Problem, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { SchedulerApi, type SchedulerEndpoint } from '../../scheduler-api/client.ts';
import type { DaskCluster } from '../model.ts';
import type { SchedulerView } from '../workers/removal.ts';
import { matchWorkers } from './joined-workers.ts';
import { SchedulerSessions } from './session.ts';
import { aliveSchedulers, endpointOf, mayHaveServed } from './state.ts';

/** A pod that is still starting shows in the live list a moment before it does in the cache. */
const RECHECK_MS = 5_000;

export interface Contact {
  view: SchedulerView;
  /** Present when the scheduler answers. */
  endpoint?: SchedulerEndpoint;
}

/** Whether replacing the scheduler now would lose anything. */
export type SchedulerWork =
  /** `absent`: none runs, or it does not answer and has never been Ready. */
  { state: 'absent' | 'idle' | 'working' } | { state: 'unreachable'; problem: Problem; retryAt?: number };

/** Finds the one scheduler pod that may be called, and asks it who has joined. */
@injectable()
export class SchedulerContact {
  constructor(
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(SchedulerApi) private readonly api: SchedulerApi,
  ) {}

  /** Asks afresh. A scheduler wants no worker only when it has neither tasks nor results. */
  async workOf(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
  ): Promise<SchedulerWork> {
    const { view, endpoint } = await this.listWorkers(context, cluster, schedulerPods, []);
    if (view.state === 'unreachable') return view;
    if (!endpoint) return { state: 'absent' };
    return { state: (await this.api.target(context, endpoint)) > 0 ? 'working' : 'idle' };
  }

  async listWorkers(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    workerPods: readonly Pod[],
  ): Promise<Contact> {
    const { scheduler } = cluster;
    const [pod, another] = aliveSchedulers(scheduler, schedulerPods);
    if (!pod) return { view: await this.confirmAbsence(context, cluster) };
    if (another) {
      const message = 'Two scheduler pods are running, and either may hold results';
      return { view: { state: 'unreachable', problem: new Problem('SchedulerUnreachable', message) } };
    }

    const endpoint = endpointOf(scheduler, pod);
    const session = this.sessions.open(cluster.owner);
    // Taken first, so that the list of workers shows the effect of any call that is said to have ended.
    const { calls } = session;
    const listing = await session.listWorkers(context, endpoint);
    if ('problem' in listing) {
      const { problem, retryAt } = listing;
      const neverServed = async (): Promise<boolean> =>
        !mayHaveServed(scheduler, pod) &&
        !(await this.listAlive(context, cluster)).some((each) => mayHaveServed(scheduler, each));
      return {
        view: (await neverServed()) ? { state: 'absent' } : { state: 'unreachable', problem, retryAt },
      };
    }
    const workers = matchWorkers(listing.workers, workerPods);
    return { view: { state: 'answering', workers, calls, contents: listing.contents }, endpoint };
  }

  private async confirmAbsence(context: ReconcileContext, cluster: DaskCluster): Promise<SchedulerView> {
    const [pod] = await this.listAlive(context, cluster);
    if (!pod) return { state: 'absent' };
    const problem = new Problem(
      'SchedulerNotOwned',
      `Pod ${pod.metadata.name} runs with the scheduler's labels and may hold results, but it is not ` +
        `known to belong to this ${cluster.owner.kind}, so it is not called`,
    );
    return { state: 'unreachable', problem, retryAt: Date.now() + RECHECK_MS };
  }

  /** Workers get deleted on this finding, so it is not left to caches that may lag. */
  private async listAlive({ client }: ReconcileContext, { owner, scheduler }: DaskCluster): Promise<Pod[]> {
    const labelled = await client.list(Pods, {
      namespace: owner.metadata.namespace,
      labelSelector: compileSelector({ matchLabels: scheduler.labels }).text,
    });
    return aliveSchedulers(scheduler, labelled);
  }
}
