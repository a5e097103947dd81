// From a plan to the moment at which it may be acted on: the nominations show, and the scheduler has seen them.
import { occupantOn, type PendingPod } from '../cluster/occupant.ts';
import type { Occupant } from '../cluster/view.ts';
import { isGated } from '../admission/gate.ts';
import type { Candidate, Nodes } from './verdict.ts';

/** How often a reconcile is asked again for a write that does not show. */
export const RETRY_MS = 1_000;
export const MAX_TRIES = 3;
/** The longest wait for the pods that the scheduler may have been placing as the nominations were written. */
const SCHEDULER_MS = 1_500;
/** Nothing shows that the scheduler is trying a refused pod again, so it is given this long to bind it. */
const RETRY_PAUSE_MS = 250;
const POLL_MS = 25;

export interface Reservation {
  nodes: Nodes;
  members: readonly Occupant[];
  /** The members that have our gate. No other may be nominated. */
  gated: readonly Occupant[];
  /** How many of their nominations do not show. */
  missing: number;
  /** How often the reconcile has been told to write those, a while apart and to no effect. */
  tries: number;
  triedAt: number;
  /** Present once the nominations show, or have been given up. */
  scheduler?: { untried: readonly PendingPod[]; notBefore: number; notAfter: number };
  isSettled: boolean;
}

export function reservationOf({ members: pods }: Candidate, nodes: Nodes): Reservation {
  const planned = pods.flatMap((pod) => {
    const node = nodes.get(pod.metadata.uid);
    return node ? { occupant: occupantOn(pod, node, 'nominated'), isOurs: isGated(pod) } : [];
  });
  const gated = planned.filter(({ isOurs }) => isOurs).map(({ occupant }) => occupant);
  const members = planned.map(({ occupant }) => occupant);
  return { nodes, members, gated, missing: gated.length, tries: 0, triedAt: -Infinity, isSettled: false };
}

export interface Observed {
  now: number;
  isShown: (member: Occupant) => boolean;
  pending: ReadonlyMap<string, PendingPod>;
  /** Pods that were waited for in vain before, such as those of a scheduler that does not run. */
  isOverdue: (pod: PendingPod) => boolean;
}

/** The reconcile has come back from its last try, and the nominations still do not show. */
export function isGivenUp({ missing, tries }: Reservation): boolean {
  return missing > 0 && tries > MAX_TRIES;
}

export function afterTry(reservation: Reservation, now: number): Reservation {
  const { missing, tries, triedAt } = reservation;
  return missing > 0 && now >= triedAt + RETRY_MS
    ? { ...reservation, tries: tries + 1, triedAt: now }
    : reservation;
}

export function advance(before: Reservation, { now, isShown, pending, isOverdue }: Observed): Reservation {
  const missing = before.gated.filter((member) => !isShown(member)).length;
  const reservation = { ...before, missing, tries: missing < before.missing ? 0 : before.tries };
  if (missing > 0 && !isGivenUp(reservation))
    return { ...reservation, scheduler: undefined, isSettled: false };
  if (reservation.isSettled) return reservation;

  // The scheduler reads pods in the order that we do, so a pod that comes after the nominations cannot miss them.
  const { untried, notBefore, notAfter } = reservation.scheduler ?? earlierPods(pending, isOverdue, now);
  const left = untried.filter(({ key, uid }) => {
    const pod = pending.get(key);
    return pod?.uid === uid && !pod.isTried;
  });
  const isSettled = now >= notAfter || (now >= notBefore && left.length === 0);
  return { ...reservation, scheduler: { untried: left, notBefore, notAfter }, isSettled };
}

function earlierPods(
  pending: Observed['pending'],
  isOverdue: Observed['isOverdue'],
  now: number,
): NonNullable<Reservation['scheduler']> {
  // A nominated pod has its room already. So a gang never waits for another's placement.
  const loose = [...pending.values()].filter(({ nominatedNode }) => nominatedNode === undefined);
  return {
    untried: loose.filter((pod) => !pod.isTried && !isOverdue(pod)),
    notBefore: loose.some(({ isTried }) => isTried) ? now + RETRY_PAUSE_MS : now,
    notAfter: now + SCHEDULER_MS,
  };
}

/** When to advance it again, if no change in the cluster comes first. */
export function nextLookAt({ scheduler, isSettled }: Reservation, now: number): number {
  return scheduler && !isSettled ? now + POLL_MS : Infinity;
}
