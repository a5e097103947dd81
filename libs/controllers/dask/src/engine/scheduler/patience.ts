import { backoffMs, isPodReady, Problem } from '@tutti/runtime';
import type { SchedulerEndpoint } from '../../scheduler-api/client.ts';

/**
 * A refused worker needs up to 2 s to take work again. Asked sooner, the scheduler would remember it as
 * closing and put it back into that state.
 */
export const FIRST_PAUSE_MS = 3_000;
const MAX_PAUSE_MS = 30_000;

export interface Silence {
  problem: Problem;
  retryAt: number;
}

export function pauseAfter(failures: number): number {
  return backoffMs(failures, FIRST_PAUSE_MS, MAX_PAUSE_MS);
}

/** Repeats a failure from memory for a while, so that a hung scheduler does not keep a reconcile busy. */
export class Patience {
  private silence?: Silence & { state: string; failures: number };

  async ask<T>({ pod }: SchedulerEndpoint, question: () => Promise<T>): Promise<T | Silence> {
    const state = `${pod.metadata.uid}/${String(isPodReady(pod))}`;
    const silence = this.silence?.state === state ? this.silence : undefined;
    if (silence && Date.now() < silence.retryAt) return silence;
    try {
      const answer = await question();
      this.silence = undefined;
      return answer;
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      const failures = (silence?.failures ?? 0) + 1;
      this.silence = { state, failures, problem, retryAt: Date.now() + pauseAfter(failures) };
      return this.silence;
    }
  }
}
