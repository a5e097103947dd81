import { formatTime, type Pod } from '@tutti/kube';
import { type Cause, listOf, type Member } from '@tutti/runtime';

/** Tasks on each worker, by the pod's name. A worker that is absent has an unknown load. */
export type Loads = ReadonlyMap<string, number>;

/** A wait for a pod to go idle, as the status records it. */
export interface Wait {
  pod: string;
  since: string;
}

/** A pod that may be removed. */
export interface Candidate extends Member {
  pod: Pod;
  load?: number;
  /** When the wait for it began, if it is, or was, waited for. */
  sinceMs?: number;
}

/** How a set's running tasks are spared. */
export interface Drain {
  timeoutMs: number;
  /** The waits under way. */
  waits: readonly Wait[];
  /** Whether the pod may have tasks, and may be able to tell. Any other is neither asked nor waited for. */
  isDrainable(pod: Pod): boolean;
}

/** The status must fit in one object. Any further wait counts from the last of these. */
const MAX_RECORDED_WAITS = 1000;

/** When each recorded wait began, by pod. One that lies ahead, by another manager's clock, begins now. */
export function startsOf({ waits }: Drain, nowMs: number): Map<string, number> {
  return new Map(waits.map(({ pod, since }) => [pod, Math.min(Date.parse(since) || nowMs, nowMs)]));
}

/**
 * When the wait for each of the `chosen` began. A pod that is chosen in place of one that now stays takes over its
 * start, so that a change of choice never puts the deadline off. One of another revision is a new removal.
 */
export function assignStarts(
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

/** For `status.draining`. Those of the candidates that have no wait are left out. */
export function waitsOf(candidates: readonly Candidate[]): Wait[] | undefined {
  const waits = candidates
    .flatMap(({ pod, sinceMs }) =>
      sinceMs === undefined ? [] : { pod: pod.metadata.name, since: formatTime(new Date(sinceMs)) },
    )
    .sort((a, b) => (a.since + a.pod < b.since + b.pod ? -1 : 1))
    .slice(0, MAX_RECORDED_WAITS);
  return waits.length > 0 ? waits : undefined;
}

export function waitingForIdle(waiting: readonly Candidate[], { timeoutMs }: Drain): Cause | undefined {
  if (waiting.length === 0) return undefined;
  const pods = waiting.map(
    ({ pod, load }) => `${pod.metadata.name} (${load === undefined ? 'its load cannot be read' : 'busy'})`,
  );
  const last = waiting.reduce((latest, { sinceMs = 0 }) => Math.max(latest, sinceMs), 0);
  const message = `Waiting until ${formatTime(new Date(last + timeoutMs))} at most for ${listOf(pods.sort())}`;
  return { reason: 'WaitingForIdle', message };
}
