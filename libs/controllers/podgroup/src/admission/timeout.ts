import type { GroupState } from './gang.ts';
import type { Circumstances } from './step.ts';

const DEFAULT_SECONDS = 60;
/** Without the room check, a released gang may be waiting for an autoscaler's nodes. */
const UNCHECKED_SECONDS = 600;
/** What a new leader gives a step that its predecessor left unfinished. */
const TAKEOVER_SECONDS = 10;
const MAX_WAIT_MS = 600_000;

export function timeoutSecondsOf({ group }: GroupState, { checksRoom }: Circumstances): number {
  const seconds = group.spec?.scheduleTimeoutSeconds ?? 0;
  return seconds > 0 ? seconds : checksRoom ? DEFAULT_SECONDS : UNCHECKED_SECONDS;
}

/** When to look again at something that began at `time`. Undefined once its timeout has passed. */
export function waitLeftMs(
  state: GroupState,
  circumstances: Circumstances,
  time: string | undefined,
): number | undefined {
  const seconds = timeoutSecondsOf(state, circumstances);
  const deadline = Math.max(
    // The stored time is rounded down to the second.
    (Date.parse(time ?? '') || 0) + (seconds + 1) * 1000,
    circumstances.leadingSince + Math.min(seconds, TAKEOVER_SECONDS) * 1000,
  );
  return deadline > circumstances.now ? Math.min(deadline - circumstances.now, MAX_WAIT_MS) : undefined;
}

export function backoffLeftMs({ record }: GroupState, now: number): number {
  return Math.min(Math.max(Date.parse(record.notBefore ?? '') - now || 0, 0), MAX_WAIT_MS);
}
