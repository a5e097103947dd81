import { compileSelector, type Pod, Pods } from '@tutti/kube';
import { Problem, problemOf, type ReconcileContext } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type Call, NoHandshake, type SchedulerEndpoint, SchedulerRpc } from '../../scheduler-rpc/client.ts';
import { hasWork, idleWorkers, listWorkers, removalOrder } from '../../scheduler-rpc/operations.ts';
import type { DaskCluster } from '../model.ts';
import type { SchedulerView } from '../workers/removal.ts';
import { combined } from './activity.ts';
import { matchWorkers } from './joined-workers.ts';
import { listenerOf } from './listener.ts';
import { carryOut, type Orders } from './orders.ts';
import { Relays } from './relay.ts';
import { type SchedulerSession, SchedulerSessions, type Unreachable } from './session.ts';
import { aliveSchedulers, mayHaveServed } from './state.ts';

/** A pod that is still starting shows in the live list a moment before it does in the cache. */
const RECHECK_MS = 5_000;

/** None runs, or it does not answer and has never been Ready. So there is nothing to lose. */
interface Absent {
  state: 'absent';
}

export interface Answered<T> {
  state: 'answering';
  answer: T;
  endpoint: SchedulerEndpoint;
}

export interface Contact {
  view: SchedulerView;
  /** Present when the scheduler answers. */
  endpoint?: SchedulerEndpoint;
}

/** Whether replacing the scheduler now would lose anything. */
export type SchedulerWork = Absent | { state: 'idle' | 'working' } | Unreachable;

/** Finds the one scheduler pod that may be called, and the way to it. */
@injectable()
export class SchedulerContact {
  constructor(
    @inject(SchedulerSessions) private readonly sessions: SchedulerSessions,
    @inject(SchedulerRpc) private readonly rpc: SchedulerRpc,
    @inject(Relays) private readonly relays: Relays,
  ) {}

  /** Asks afresh. A refusal by the API server counts as no answer. */
  async workOf(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
  ): Promise<SchedulerWork> {
    const asked = await this.askUnlessAbsent(context, cluster, schedulerPods, hasWork).catch(
      (error: unknown): Unreachable => {
        const problem = problemOf(error, 'ask the scheduler for its work');
        if (!problem) throw error;
        return { state: 'unreachable', problem };
      },
    );
    if (asked.state !== 'answering') return asked;
    this.sessions.open(cluster.owner).idleAt = asked.answer ? 0 : Date.now();
    return { state: asked.answer ? 'working' : 'idle' };
  }

  async listWorkers(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    workerPods: readonly Pod[],
  ): Promise<Contact> {
    const session = this.sessions.open(cluster.owner);
    // Taken first, so that the list of workers shows the effect of any call that is said to have ended.
    const { calls } = session;
    const asked = await this.askUnlessAbsent(context, cluster, schedulerPods, async (call) => {
      const workers = await listWorkers(call);
      if (workers.length === 0) return { workers, order: [], idle: [] };
      // More than it has, since another may have joined meanwhile.
      return {
        workers,
        order: await removalOrder(call, 2 * workers.length + 1000),
        idle: await idleWorkers(call),
      };
    });
    if (asked.state !== 'answering') return { view: asked };

    session.countWorkers(asked.answer.workers.length);
    const workers = matchWorkers(asked.answer.workers, workerPods);
    const byAddress = session.activity.observe(asked.answer);
    const activity = new Map(
      [...workers.addresses].map(([pod, addresses]) => [
        pod,
        addresses.flatMap((address) => byAddress.get(address) ?? []).reduce(combined),
      ]),
    );
    return { view: { state: 'answering', workers, activity, calls }, endpoint: asked.endpoint };
  }

  /** Starts on the orders if the session allows it, and wakes the cluster when they have been carried out. */
  order(
    context: ReconcileContext,
    session: SchedulerSession,
    endpoint: SchedulerEndpoint,
    orders: Orders,
  ): void {
    // The scheduler carries on whether or not anybody listens, so there is nothing to cancel.
    const detached = { signal: new AbortController().signal };
    const talk = (call: Call): Promise<Set<string>> => carryOut(call, orders, session.activity.actors);
    session.order(orders, () => this.rpc.connect(detached, endpoint, talk, { writes: true }), context.wake);
  }

  /** Puts questions that change nothing to this scheduler pod. */
  async ask<T>(
    context: ReconcileContext,
    cluster: DaskCluster,
    pod: Pod,
    talk: (call: Call) => Promise<T>,
    { startsRelay = true } = {},
  ): Promise<Answered<T> | Unreachable> {
    const session = this.sessions.open(cluster.owner);
    const { port, protocol: named } = listenerOf(cluster.scheduler, pod);
    const protocol = session.behindTls === pod.metadata.uid ? 'tls' : named;
    const endpoint =
      protocol === 'tcp'
        ? { pod, port }
        : await this.relays.endpointOf(context, cluster, pod, protocol, startsRelay);
    if ('problem' in endpoint) return endpoint;
    const asked = await session.backoff.ask<Answered<T> | undefined>(endpoint.pod, async () => {
      try {
        return { state: 'answering', answer: await this.rpc.connect(context, endpoint, talk), endpoint };
      } catch (error) {
        const mayBeTls = protocol === 'tcp' && error instanceof NoHandshake;
        if (!mayBeTls || !(await this.rpc.speaksTls(context, endpoint))) throw error;
        session.behindTls = pod.metadata.uid;
        return undefined;
      }
    });
    return asked ?? this.ask(context, cluster, pod, talk, { startsRelay });
  }

  private async askUnlessAbsent<T>(
    context: ReconcileContext,
    cluster: DaskCluster,
    schedulerPods: readonly Pod[],
    talk: (call: Call) => Promise<T>,
  ): Promise<Answered<T> | Unreachable | Absent> {
    const { scheduler } = cluster;
    const [pod, another] = aliveSchedulers(scheduler, schedulerPods);
    if (!pod) return this.confirmAbsence(context, cluster);
    if (another) {
      const message = 'Two scheduler pods are running, and either may hold results';
      return { state: 'unreachable', problem: new Problem('SchedulerUnreachable', message) };
    }
    const asked = await this.ask(context, cluster, pod, talk);
    const neverServed =
      asked.state === 'unreachable' &&
      !mayHaveServed(scheduler, pod) &&
      !(await this.listAlive(context, cluster)).some((each) => mayHaveServed(scheduler, each));
    return neverServed ? { state: 'absent' } : asked;
  }

  private async confirmAbsence(
    context: ReconcileContext,
    cluster: DaskCluster,
  ): Promise<Absent | Unreachable> {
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
