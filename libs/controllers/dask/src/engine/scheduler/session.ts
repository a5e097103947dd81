import { messageOf } from '@tutti/kube';
import { ObjectMemory, Problem } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskWorker, SchedulerApi, type SchedulerEndpoint } from '../../scheduler-api/client.ts';
import { FIRST_PAUSE_MS, Patience, pauseAfter, type Silence } from './patience.ts';

const IDLE_SESSION_MS = 30 * 60_000;

export interface RetireCall {
  /** The uids of the pods that it is about. */
  pods: ReadonlySet<string>;
  startedAt: number;
}

export interface EndedCall extends RetireCall {
  endedAt: number;
  /** Why some of the workers may still be there. */
  problem?: Problem;
  /** The pods of which the scheduler said that it keeps a worker. */
  refused?: ReadonlySet<string>;
  /** When the same pods may be asked for again. */
  retryAt: number;
}

export interface RetireCalls {
  running?: RetireCall;
  last?: EndedCall;
}

/** A worker reports what it has by heartbeat, so it is `empty` only once a fresh one has said so again. */
export type Contents = 'occupied' | 'seemingly-empty' | 'empty';

export interface Look {
  workers: DaskWorker[];
  /** By address. Present only when the scheduler has no HTTP API, and so can retire nobody. */
  contents?: ReadonlyMap<string, Contents>;
}

/**
 * The dealings with one cluster's scheduler: one retirement at a time, outside of any reconcile, and pauses
 * after a failure. It only paces the calls, so a manager that starts without it does the same things.
 */
export class SchedulerSession {
  calls: RetireCalls = {};
  private refusals = 0;
  private readonly patience = new Patience();
  /** By address, the heartbeat with which a worker was first seen empty since the wishes last changed. */
  private emptySince = new Map<string, number>();

  constructor(private readonly api: Pick<SchedulerApi, 'workers' | 'retire'>) {}

  look(context: { signal: AbortSignal }, endpoint: SchedulerEndpoint): Promise<Look | Silence> {
    return this.patience.ask(endpoint, async () => {
      const { workers, canRetire } = await this.api.workers(context, endpoint);
      return { workers, contents: canRetire ? undefined : this.contentsOf(workers) };
    });
  }

  /** Starts retiring these pods' workers, unless it is too early. It does not wait: see `calls`. */
  retire(
    endpoint: SchedulerEndpoint,
    addressesByPod: ReadonlyMap<string, readonly string[]>,
    onEnd: () => void,
  ): void {
    const { running, last } = this.calls;
    const call = { pods: new Set(addressesByPod.keys()), startedAt: Date.now() };
    if (running || call.pods.size === 0) return;
    if (last?.problem) {
      const repeat = [...call.pods].every((pod) => last.pods.has(pod));
      if (call.startedAt < (repeat ? last.retryAt : last.endedAt + FIRST_PAUSE_MS)) return;
      if (!repeat) this.refusals = 0;
    } else if (last && [...call.pods].every((pod) => last.pods.has(pod))) {
      // They are back after a retirement, or the scheduler only claims to retire them.
      if (call.startedAt < last.endedAt + FIRST_PAUSE_MS / 3) return;
    }
    this.calls = { running: call, last };
    void this.call(endpoint, addressesByPod).then(({ problem, refused }) => {
      this.refusals = problem ? this.refusals + 1 : 0;
      const endedAt = Date.now();
      const retryAt = endedAt + (problem ? pauseAfter(this.refusals) : 0);
      this.calls = { last: { ...call, endedAt, problem, refused, retryAt } };
      onEnd();
    });
  }

  /** The wishes have changed, so the next retirement need not sit out a long pause. */
  hurry(): void {
    const { last } = this.calls;
    this.refusals = 0;
    this.emptySince.clear();
    if (last) last.retryAt = Math.min(last.retryAt, last.endedAt + FIRST_PAUSE_MS);
  }

  private contentsOf(workers: readonly DaskWorker[]): Map<string, Contents> {
    const earlier = this.emptySince;
    this.emptySince = new Map();
    return new Map(
      workers.map(({ address, emptyAt }): [string, Contents] => {
        if (emptyAt === undefined) return [address, 'occupied'];
        const since = earlier.get(address) ?? emptyAt;
        this.emptySince.set(address, since);
        return [address, emptyAt > since ? 'empty' : 'seemingly-empty'];
      }),
    );
  }

  private async call(
    endpoint: SchedulerEndpoint,
    addressesByPod: ReadonlyMap<string, readonly string[]>,
  ): Promise<Pick<EndedCall, 'problem' | 'refused'>> {
    try {
      // The scheduler carries on whether or not anybody listens, so there is nothing to cancel.
      const context = { signal: new AbortController().signal };
      const retired = new Set(await this.api.retire(context, endpoint, [...addressesByPod.values()].flat()));
      const kept = [...addressesByPod].filter(([, addresses]) =>
        addresses.some((each) => !retired.has(each)),
      );
      if (kept.length === 0) return {};
      const problem = new Problem(
        'RetirementRefused',
        'The scheduler keeps workers whose results no other worker can take. Release the results, or ' +
          'scale up',
      );
      return { problem, refused: new Set(kept.map(([pod]) => pod)) };
    } catch (error) {
      return { problem: error instanceof Problem ? error : new Problem('SchedulerError', messageOf(error)) };
    }
  }
}

/** The sessions of the clusters whose workers have lately been removed. */
@injectable()
export class SchedulerSessions extends ObjectMemory<SchedulerSession> {
  constructor(@inject(SchedulerApi) api: SchedulerApi) {
    super(IDLE_SESSION_MS, () => new SchedulerSession(api));
  }
}
