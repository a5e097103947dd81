import type { Pod } from '@tutti/kube';
import { planPodSet } from '@tutti/runtime';

/** A live pod, or a dead one that still holds its place. */
export interface Candidate {
  pod: Pod;
  current: boolean;
  available: boolean;
  running: boolean;
  joined: boolean;
  /** It has tasks. */
  busy: boolean;
  /** It has to go on working, for a shuffle or an actor. */
  pinned: boolean;
  /** Its place in the scheduler's own order of removal. */
  rank: number;
  /** It has been closed or retired, or has left by itself after it was chosen. */
  departed: boolean;
  /** The time of its stored retirement. */
  since?: string;
}

/** The state of a StatefulSet. */
export interface Ordinals {
  size: number;
  /** It has one pod more than was asked for, to hold the data during a rollout. */
  surging: boolean;
  /** It may have pods which the cache does not show yet. */
  incomplete: boolean;
  /** Another controller decides its size, so a worker that is retired to shrink it would only start again. */
  isSizePinned?: boolean;
}

export interface Choice {
  victims: Candidate[];
  /** Plain pods to make. */
  create: number;
  /** What a StatefulSet is heading for. */
  goal?: Pick<Ordinals, 'size' | 'surging'>;
}

export function ordinalOf({ metadata }: Pod): number {
  return Number(/-(\d+)$/.exec(metadata.name)?.[1]);
}

/** Among plain pods, of which any can go. `candidates` come with those best removed first. */
export function chooseAny(replicas: number, candidates: readonly Candidate[], terminating: number): Choice {
  // A closed worker has given its results and its place away, so scaling up cannot cancel its removal.
  const departed = candidates.filter((candidate) => candidate.departed);
  const members = candidates.filter((candidate) => !candidate.departed);
  const { create, remove } = planPodSet({ replicas, members, leaving: departed.length + terminating });
  return { create, victims: [...departed, ...remove] };
}

/**
 * In a StatefulSet, which makes a deleted pod again and loses only its highest ones. A rollout adds one pod,
 * replaces the others while `replicas` of them work, and then retires the added one. `lost` are the ordinals of
 * pods that are slow to go, as on a dead node: such a name stays taken, so another pod stands in. With
 * `isHandingOver`, a deleted pod still has results, and gets the added pod if no other can take them.
 */
export function chooseByOrdinal(
  replicas: number,
  candidates: readonly Candidate[],
  { surging: wasSurging }: Ordinals,
  { lost, isHandingOver }: { lost: readonly number[]; isHandingOver: boolean },
): Choice {
  let base = replicas;
  for (const ordinal of [...lost].sort((a, b) => a - b)) if (ordinal < base) base++;
  const below = (size: number): Candidate[] => candidates.filter(({ pod }) => ordinalOf(pod) < size);
  const core = below(base);
  const surging =
    core.some(({ current, joined }) => !current && joined) ||
    (isHandingOver && replicas > 0 && !core.some(({ available }) => available)) ||
    (wasSurging && core.filter(({ current, available }) => current && available).length < replicas);
  const size = base + Number(surging);

  const staying = below(size);
  const outdated = staying.filter(({ current }) => !current);
  const spare = Math.max(staying.filter(({ available }) => available).length - replicas, 0);
  const victims = [
    ...candidates.filter(({ pod }) => ordinalOf(pod) >= size),
    ...outdated.filter(({ available }) => !available),
    ...outdated.filter(({ available }) => available).slice(0, spare),
  ];
  return { create: 0, victims, goal: { size, surging } };
}

/** The size that a StatefulSet can take now: it shrinks only past pods that may go. */
export function nextSize(goal: number, { size, incomplete }: Ordinals, kept: readonly Pod[]): number {
  if (goal >= size) return goal;
  if (incomplete) return size;
  return Math.min(
    kept.reduce((least, pod) => Math.max(least, ordinalOf(pod) + 1), goal),
    size,
  );
}
