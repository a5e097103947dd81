import type { GroupState } from './gang.ts';
import type { Circumstances } from './step.ts';

const DEFAULT_SECONDS = 60;
/** A fifth of what a scheduler binds at its default rate of requests. */
const MEMBERS_PER_SECOND = 10;
/** Without the room check, a released gang may be waiting for an autoscaler's nodes. */
const UNCHECKED_SECONDS = 600;
/** What a new leader gives a step that its predecessor left unfinished. */
const TAKEOVER_SECONDS = 10;
const MAX_TURNS_SECONDS = 10;
export const MAX_WAIT_MS = 600_000;

/** The default doubles with each rollback, since the gang may merely be slow, as when its volumes have to be made. */
export function timeoutSecondsOf({ group, record }: GroupState, { checksRoom }: Circumstances): number {
  const seconds = group.spec?.scheduleTimeoutSeconds ?? 0;
  if (seconds > 0) return seconds;
  const base = checksRoom
    ? Math.min(DEFAULT_SECONDS * 2 ** (record.requeues ?? 0), UNCHECKED_SECONDS)
    : UNCHECKED_SECONDS;
  return base + Math.floor((record.quorum ?? 0) / MEMBERS_PER_SECOND);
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

/**
 * For how much longer a release may go in turns. The coscheduling plug-in binds no member while another has a gate,
 * so with it the next turn never comes.
 */
export function turnsLeftMs(state: GroupState, circumstances: Circumstances): number | undefined {
  const seconds = Math.min(timeoutSecondsOf(state, circumstances) / 3, MAX_TURNS_SECONDS);
  const leftMs = Date.parse(state.record.time ?? '') + (seconds + 1) * 1000 - circumstances.now;
  return leftMs > 0 ? leftMs : undefined;
}
