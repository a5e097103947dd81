import { formatTime, type Pod } from '@tutti/kube';

/** Tasks on each worker, by the pod's name. A worker that is absent has an unknown load. */
export type Loads = ReadonlyMap<string, number>;

/** A wait for a pod to go idle, as the status records it. */
export interface Wait {
  pod: string;
  since: string;
}

interface Candidate {
  pod: Pod;
  current: boolean;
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

/** For the kubelet to kill and remove a pod whose grace period has ended. */
const KILL_MS = 60_000;

/** When each recorded wait began, by pod. One that lies ahead, by another manager's clock, begins now. */
export function startsOf({ waits }: Drain, nowMs: number): Map<string, number> {
  return new Map(waits.map(({ pod, since }) => [pod, Math.min(Date.parse(since) || nowMs, nowMs)]));
}

/**
 * When the wait for each of the `chosen` began. A pod that is chosen in place of one that now stays takes over its
 * clock, so that a change of choice never puts the deadline off. One of another revision is a new removal.
 */
export function clocksOf(
  chosen: readonly Candidate[],
  staying: readonly Candidate[],
  starts: ReadonlyMap<string, number>,
  nowMs: number,
): number[] {
  const startOf = ({ pod }: Candidate): number | undefined => starts.get(pod.metadata.name);
  const spareOf = (current: boolean): number[] =>
    staying
      .flatMap((member) => (member.current === current ? (startOf(member) ?? []) : []))
      .sort((a, b) => a - b);
  const [ofCurrent, ofOutdated] = [spareOf(true), spareOf(false)];
  const fresh = starts.size < MAX_RECORDED_WAITS ? nowMs : Math.max(...starts.values());
  return chosen.map(
    (member) => startOf(member) ?? (member.current ? ofCurrent : ofOutdated).shift() ?? fresh,
  );
}

/** How long a deleted owner still waits for its pods. One on a lost node stays listed, and is given up. */
export function stoppingMs(pods: readonly Pod[], nowMs: number): number {
  return pods.reduce((longest, { metadata: { deletionTimestamp } }) => {
    const dueMs = deletionTimestamp ? Date.parse(deletionTimestamp) : nowMs;
    return Math.max(longest, dueMs + KILL_MS - nowMs);
  }, 0);
}

export function waitOf({ metadata }: Pod, sinceMs: number): Wait {
  return { pod: metadata.name, since: formatTime(new Date(sinceMs)) };
}
