import { formatTime, type Pod } from '@tutti/kube';

/** Tasks on each worker, by the pod's name. A worker that is absent has an unknown load. */
export type Loads = ReadonlyMap<string, number>;

/** A wait for a pod to go idle, as the status records it. */
export interface Wait {
  pod: string;
  since: string;
}

/** How a set's running tasks are spared. */
export interface Drain {
  timeoutMs: number;
  /** The waits under way. */
  waits: readonly Wait[];
  /** Whether the pod may have tasks, and may be able to tell. Any other is neither asked nor waited for. */
  isMetered(pod: Pod): boolean;
}

/** The status must fit in one object. Any further wait counts from the last of these. */
export const MAX_RECORDED_WAITS = 1000;

/** When each recorded wait began, by pod. One that lies ahead, by another manager's clock, begins now. */
export function startsOf({ waits }: Drain, nowMs: number): Map<string, number> {
  return new Map(waits.map(({ pod, since }) => [pod, Math.min(Date.parse(since) || nowMs, nowMs)]));
}

/**
 * When the wait for each of the `chosen` began. A pod that is chosen in place of one that now stays takes over its
 * clock, so that a change of choice never puts the deadline off.
 */
export function clocksOf(
  chosen: readonly string[],
  staying: ReadonlySet<string>,
  starts: ReadonlyMap<string, number>,
  nowMs: number,
): number[] {
  const spare = [...starts].flatMap(([pod, start]) => (staying.has(pod) ? start : []));
  const fresh = starts.size < MAX_RECORDED_WAITS ? nowMs : Math.max(...starts.values());
  return chosen.map((pod) => starts.get(pod) ?? spare.shift() ?? fresh);
}

export function waitOf({ metadata }: Pod, sinceMs: number): Wait {
  return { pod: metadata.name, since: formatTime(new Date(sinceMs)) };
}
