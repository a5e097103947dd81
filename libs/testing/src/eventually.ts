import { setTimeout as sleep } from 'node:timers/promises';

export interface EventuallyOptions {
  /** Milliseconds. The default of a minute is meant for a loaded machine. */
  timeout?: number;
  /** Ends the wait early, with the signal's reason. */
  signal?: AbortSignal;
}

const LONGEST_PAUSE_MS = 250;
const LONGEST_REST_MS = 2000;

export function messageOf(error: unknown): string {
  // Not `instanceof Error`: under Jest, Node's own errors come from another realm.
  return typeof error === 'object' && error !== null && 'message' in error
    ? String(error.message)
    : String(error);
}

/** Retries `attempt` until it stops throwing and returns its result. A timeout reports the last error. */
export async function eventually<T>(
  attempt: () => T | Promise<T>,
  { timeout = 60_000, signal }: EventuallyOptions = {},
): Promise<T> {
  const deadline = performance.now() + timeout;
  for (let pause = 10; ; pause = Math.min(pause * 1.5, LONGEST_PAUSE_MS)) {
    signal?.throwIfAborted();
    const began = performance.now();
    try {
      return await attempt();
    } catch (error) {
      signal?.throwIfAborted();
      if (performance.now() >= deadline) {
        throw new Error(`Still failing after ${timeout / 1000} s: ${messageOf(error)}`, { cause: error });
      }
    }
    // A costly attempt, such as a run of kubectl, must leave the processor to what it waits for.
    await sleep(Math.max(pause, Math.min(performance.now() - began, LONGEST_REST_MS)));
  }
}
