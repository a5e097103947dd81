import { randomBytes } from 'node:crypto';
import { messageOf, type Pod } from '@tutti/kube';
import { backoffMs, isPodReady, ObjectMemory, Problem } from '@tutti/runtime';
import { injectable } from 'tsyringe';
import { SCHEDULER_ERROR } from '../../scheduler-rpc/client.ts';
import { ActivityTracker } from './activity.ts';
import type { Order, Orders } from './orders.ts';

/**
 * A refused worker needs up to 2 s to take work again. Asked sooner, the scheduler would remember it as
 * closing and put it back into that state.
 */
export const FIRST_BACKOFF_MS = 3_000;
const MAX_BACKOFF_MS = 30_000;

export interface Unreachable {
  state: 'unreachable';
  problem: Problem;
  retryAt?: number;
  /** Nothing is wrong so far: the pod that relays the calls is starting. */
  isConnecting?: boolean;
}

function backoffAfter(failures: number): number {
  return backoffMs(failures, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
}

/** Backs off from a scheduler that has failed, and repeats its last error meanwhile, so that a hung one does not keep a reconcile busy. */
class Backoff {
  private failed?: {
    about: string;
    failures: number;
    unreachable: Required<Omit<Unreachable, 'isConnecting'>>;
  };

  /** `pod` is the one that is called. */
  async ask<T>(pod: Pod, question: () => Promise<T>): Promise<T | Unreachable> {
    const about = `${pod.metadata.uid}/${String(isPodReady(pod))}`;
    const failed = this.failed?.about === about ? this.failed : undefined;
    if (failed && Date.now() < failed.unreachable.retryAt) return failed.unreachable;
    try {
      const answer = await question();
      this.failed = undefined;
      return answer;
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      const failures = (failed?.failures ?? 0) + 1;
      const retryAt = Date.now() + backoffAfter(failures);
      this.failed = { about, failures, unreachable: { state: 'unreachable', problem, retryAt } };
      return this.failed.unreachable;
    }
  }
}

const IDLE_SESSION_MS = 30 * 60_000;

export interface RetireCall {
  /** What it does with each pod, by uid. */
  pods: ReadonlyMap<string, Order['step']>;
  startedAt: number;
}

export interface EndedCall extends RetireCall {
  endedAt: number;
  /** Why some of the workers may still be there. */
  problem?: Problem;
  /** The pods of which the scheduler said that it keeps a worker. */
  refused?: ReadonlySet<string>;
  /** When the same may be asked for again. */
  retryAt: number;
}

export interface RetireCalls {
  running?: RetireCall;
  last?: EndedCall;
}

/**
 * The calls to one cluster's scheduler: one retirement at a time, outside of any reconcile, with a backoff
 * after a failure. It only paces the calls, so a manager that starts without it does the same things.
 */
export class SchedulerSession {
  calls: RetireCalls = {};
  readonly backoff = new Backoff();
  readonly activity = new ActivityTracker();
  /** The uid of the scheduler pod that turned out to be behind TLS. */
  behindTls?: string;
  /** What proves to a relay pod that a call is this manager's, and when one was last needed. */
  readonly relay = { token: randomBytes(32).toString('hex'), neededAt: 0 };
  /** When the scheduler last said that it has neither tasks nor results. */
  idleAt = 0;
  private workers = 0;
  private refusals = 0;

  /**
   * Starts on these orders, unless it is too early. It does not wait: see `calls`. `send` returns the addresses of the
   * workers that the scheduler keeps.
   */
  order(orders: Orders, send: () => Promise<ReadonlySet<string>>, onEnd: () => void): void {
    const { running, last } = this.calls;
    const pods = new Map([...orders].map(([uid, { step }]) => [uid, step]));
    const call = { pods, startedAt: Date.now() };
    if (running || pods.size === 0) return;
    const isRepeat = [...pods].every(([uid, step]) => last?.pods.get(uid) === step);
    if (last?.problem) {
      if (call.startedAt < (isRepeat ? last.retryAt : last.endedAt + FIRST_BACKOFF_MS)) return;
      if (!isRepeat) this.refusals = 0;
    } else if (last && isRepeat) {
      // They are back after a retirement, or the scheduler only claims to have done it.
      if (call.startedAt < last.endedAt + FIRST_BACKOFF_MS / 3) return;
    }
    this.calls = { running: call, last };
    void outcomeOf(orders, send).then(({ problem, refused }) => {
      this.refusals = problem ? this.refusals + 1 : 0;
      const endedAt = Date.now();
      const retryAt = endedAt + (problem ? backoffAfter(this.refusals) : 0);
      this.calls = { last: { ...call, endedAt, problem, refused, retryAt } };
      onEnd();
    });
  }

  /** A worker that has just joined may take what was refused. */
  countWorkers(workers: number): void {
    if (workers > this.workers) this.resetBackoff();
    this.workers = workers;
  }

  /** Something has changed, so the next call need not wait out a long backoff. */
  resetBackoff(): void {
    const { last } = this.calls;
    this.refusals = 0;
    if (last) last.retryAt = Math.min(last.retryAt, last.endedAt + FIRST_BACKOFF_MS);
  }
}

async function outcomeOf(
  orders: Orders,
  send: () => Promise<ReadonlySet<string>>,
): Promise<Pick<EndedCall, 'problem' | 'refused'>> {
  try {
    const kept = await send();
    const refused = [...orders].filter(([, { addresses }]) => addresses.some((each) => kept.has(each)));
    if (refused.length === 0) return {};
    const problem = new Problem(
      'RetirementRefused',
      'The scheduler keeps workers whose results no other worker can take. Release the results, or scale up',
    );
    return { problem, refused: new Set(refused.map(([uid]) => uid)) };
  } catch (error) {
    return { problem: error instanceof Problem ? error : new Problem(SCHEDULER_ERROR, messageOf(error)) };
  }
}

/** The sessions of the clusters whose scheduler has lately been called. */
@injectable()
export class SchedulerSessions extends ObjectMemory<SchedulerSession> {
  constructor() {
    super(IDLE_SESSION_MS, () => new SchedulerSession());
  }
}
