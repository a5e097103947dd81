import { type KubeObject, messageOf } from '@tutti/kube';
import { isPodReady, Problem } from '@tutti/runtime';
import { inject, injectable } from 'tsyringe';
import { type DaskWorker, SchedulerApi, type SchedulerEndpoint } from '../scheduler-api/client.ts';

/**
 * A refused worker needs up to 2 s to take work again. Asked sooner, the scheduler would remember it as
 * closing and put it back into that state.
 */
const FIRST_PAUSE_MS = 3_000;
const MAX_PAUSE_MS = 30_000;

const IDLE_SESSION_MS = 30 * 60_000;

export interface RetireCall {
  /** The names of the pods that it is about. */
  pods: ReadonlySet<string>;
  startedAt: number;
}

export interface EndedCall extends RetireCall {
  endedAt: number;
  /** Why some of the workers may still be there. */
  problem?: Problem;
  /** When the same pods may be asked for again. */
  retryAt: number;
}

export interface RetireCalls {
  running?: RetireCall;
  last?: EndedCall;
}

export type Look = { workers: DaskWorker[] } | { problem: Problem; retryAt: number };

/**
 * The dealings with one cluster's scheduler: one retirement at a time, outside of any reconcile, and pauses
 * after a failure. It only paces the calls, so a manager that starts without it does the same things.
 */
export class SchedulerSession {
  calls: RetireCalls = {};
  private refusals = 0;
  private silence?: { state: string; failures: number; problem: Problem; retryAt: number };

  constructor(private readonly api: Pick<SchedulerApi, 'workers' | 'retire'>) {}

  /** A failure is repeated from memory for a while, so a hung scheduler does not keep a reconcile busy. */
  async look(context: { signal: AbortSignal }, endpoint: SchedulerEndpoint): Promise<Look> {
    const state = `${endpoint.pod.metadata.uid}/${String(isPodReady(endpoint.pod))}`;
    const silence = this.silence?.state === state ? this.silence : undefined;
    if (silence && Date.now() < silence.retryAt) return silence;
    try {
      const workers = await this.api.workers(context, endpoint);
      this.silence = undefined;
      return { workers };
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      const failures = (silence?.failures ?? 0) + 1;
      this.silence = { state, failures, problem, retryAt: Date.now() + pauseAfter(failures) };
      return this.silence;
    }
  }

  /** Starts retiring these pods' workers, unless it is too early. It does not wait: see `calls`. */
  retire(endpoint: SchedulerEndpoint, addressesByPod: ReadonlyMap<string, readonly string[]>): void {
    const { running, last } = this.calls;
    const call = { pods: new Set(addressesByPod.keys()), startedAt: Date.now() };
    if (running || call.pods.size === 0) return;
    if (last?.problem) {
      const repeat = [...call.pods].every((pod) => last.pods.has(pod));
      if (call.startedAt < (repeat ? last.retryAt : last.endedAt + FIRST_PAUSE_MS)) return;
      if (!repeat) this.refusals = 0;
    }
    this.calls = { running: call, last };
    void this.call(endpoint, [...addressesByPod.values()].flat()).then((problem) => {
      this.refusals = problem ? this.refusals + 1 : 0;
      const endedAt = Date.now();
      const retryAt = endedAt + (problem ? pauseAfter(this.refusals) : 0);
      this.calls = { last: { ...call, endedAt, problem, retryAt } };
    });
  }

  /** The wishes have changed, so the next retirement need not sit out a long pause. */
  hurry(): void {
    const { last } = this.calls;
    this.refusals = 0;
    if (last) last.retryAt = Math.min(last.retryAt, last.endedAt + FIRST_PAUSE_MS);
  }

  private async call(endpoint: SchedulerEndpoint, addresses: string[]): Promise<Problem | undefined> {
    try {
      // The scheduler carries on whether or not anybody listens, so there is nothing to cancel.
      const context = { signal: new AbortController().signal };
      const retired = new Set(await this.api.retire(context, endpoint, addresses));
      if (addresses.every((address) => retired.has(address))) return undefined;
      return new Problem(
        'RetirementRefused',
        'The scheduler keeps workers whose results no other worker can take. Release the results, or ' +
          'scale up',
      );
    } catch (error) {
      return error instanceof Problem ? error : new Problem('SchedulerError', messageOf(error));
    }
  }
}

function pauseAfter(failures: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** (failures - 1), MAX_PAUSE_MS);
}

/** The sessions of the clusters whose workers have lately been removed. */
@injectable()
export class SchedulerSessions {
  private readonly sessions = new Map<string, { session: SchedulerSession; expiry: NodeJS.Timeout }>();

  constructor(@inject(SchedulerApi) private readonly api: SchedulerApi) {}

  find({ metadata }: KubeObject): SchedulerSession | undefined {
    return this.sessions.get(metadata.uid)?.session;
  }

  open({ metadata: { uid } }: KubeObject): SchedulerSession {
    const entry = this.sessions.get(uid) ?? {
      session: new SchedulerSession(this.api),
      expiry: setTimeout(() => this.sessions.delete(uid), IDLE_SESSION_MS).unref(),
    };
    entry.expiry.refresh();
    this.sessions.set(uid, entry);
    return entry.session;
  }
}
