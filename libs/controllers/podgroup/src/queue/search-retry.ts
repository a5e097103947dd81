// A search that gave up proves nothing, so it is taken up again, ever more rarely, until it finds a placement.
const FIRST_PAUSE_MS = 1_000;
const MAX_PAUSE_MS = 300_000;

export interface SearchRetry {
  /** The planner's `retry`. */
  number: number;
  at: number;
}

export function dueRetry(retry: SearchRetry | undefined, now: number): number | undefined {
  return retry && retry.at <= now ? retry.number : undefined;
}

export function nextRetry(last: SearchRetry | undefined, now: number): SearchRetry {
  if (last && last.at > now) return last;
  const done = last?.number ?? 0;
  return { number: done + 1, at: now + Math.min(FIRST_PAUSE_MS * 2 ** done, MAX_PAUSE_MS) };
}
